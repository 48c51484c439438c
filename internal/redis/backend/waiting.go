package backend

// Waiting counts the requests on shared links that the shard has yet to answer.
// Blocking commands have links of their own, and are not among them.
func (s *Shard) Waiting() (n int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, l := range s.shared {
		n += int(l.pending.Load())
	}
	return n
}
