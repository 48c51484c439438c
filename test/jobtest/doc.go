// Package jobtest proves job control from outside: a node's process, real Redis
// and MariaDB servers, and real Sidekiq and asynq workers. It has only tests.
package jobtest
