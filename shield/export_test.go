package shield

// Slots returns how many keys have a slot.
func (s *Shield[V]) Slots() int { return len(*s.slots.Load()) }

// Owner returns the URL of key's owner.
func (p *Peers) Owner(key string) string {
	if owner := p.ownerOf(key); owner != nil {
		return owner.url
	}
	return p.opts.Self
}
