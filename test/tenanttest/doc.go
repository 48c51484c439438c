// Package tenanttest holds only tests. They run the heatsink program against real
// Redis, etcd, MariaDB, Sidekiq and HAProxy, and prove caps, cutovers and shells from outside.
package tenanttest
