package server

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/feature/keys"
)

// etcdHistory is how much of etcd's history compaction leaves.
const etcdHistory = 5 * time.Minute

func openState(ctx context.Context, cfg *config.Config, log *slog.Logger) (*state.Store, error) {
	etcd := state.EtcdOptions{Prefix: cfg.EtcdPrefix}
	for _, member := range cfg.Etcd {
		u := member.Parsed()
		etcd.Endpoints = append(etcd.Endpoints, u.Scheme+"://"+u.Host)
		if u.User != nil {
			etcd.Username = u.User.Username()
			etcd.Password, _ = u.User.Password()
		}
	}
	if cfg.EtcdCompact {
		etcd.KeepHistory, etcd.CompactShared = etcdHistory, cfg.Given("etcd_compact")
	}
	var err error
	etcd.TLS, err = cfg.TLS.Etcd.Load()
	if err != nil {
		return nil, fmt.Errorf("tls.etcd: %w", err)
	}
	return state.Open(ctx, state.Options{Dir: cfg.Data, Etcd: etcd, Agreed: keys.AgreedTables(), Logger: log})
}
