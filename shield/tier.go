package shield

import (
	"context"
	"errors"
)

// Tier is a cache that all instances share, between them and the loader. Package
// redistier has one. Its keys are a Shield's name, a colon and a key. It must limit
// its own waits, since the contexts that it is given have no deadline.
type Tier interface {
	// Get returns what is stored for key, which may be [ErrNotFound]. Otherwise,
	// or if the tier fails, it calls load once on this goroutine and returns its result.
	// It stores a value or ErrNotFound, unless key was set or deleted since Get began.
	// Hot says that this instance finds the key hot.
	Get(ctx context.Context, key string, hot bool, load func() ([]byte, error)) ([]byte, error)
	// Set and Delete have reached every copy of key when they return nil.
	Set(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
}

func (s *Shield[V]) tierKey(key string) string { return s.opts.Name + ":" + key }

func (s *Shield[V]) fromTier(ctx context.Context, key string, load func() (V, error)) (value V, err error) {
	loaded := false
	data, err := s.opts.Tier.Get(ctx, s.tierKey(key), s.isHot(key), func() (data []byte, err error) {
		loaded = true
		value, err = load()
		if err != nil {
			return nil, err
		}
		return s.encode(value)
	})
	if errors.Is(err, errUnshared) {
		return value, nil
	}
	if loaded || err != nil {
		return value, err
	}
	if s.opts.Unmarshal(data, &value) != nil {
		// Another version of the program stored it. If it cannot be deleted, it expires.
		_ = s.opts.Tier.Delete(ctx, s.tierKey(key))
		return load()
	}
	return value, nil
}
