apiVersion: v2
name: heatsink
description: Keeps one hot key, one big tenant or one runaway job from taking down a shared datastore
version: 0.1.0
kubeVersion: ">=1.25.0-0"
