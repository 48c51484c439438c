package sqlwatch

import (
	"cmp"
	"slices"
)

// link follows each waiting session to the root of its chain.
func link(sessions map[int64]*seen) {
	for _, s := range sessions {
		var blockers []*seen
		for _, id := range s.blockers {
			if b := sessions[id]; b != nil && b != s {
				blockers = append(blockers, b)
			}
		}
		if s.State == Waiting && len(blockers) > 0 {
			s.BlockedBy = slices.MinFunc(blockers, likelierRoot).ID
		}
	}
	for _, s := range sessions {
		root := s
		for steps := 0; root.BlockedBy != 0 && steps < len(sessions); steps++ {
			root = sessions[root.BlockedBy]
		}
		if root.BlockedBy == 0 && root != s {
			s.Root = root.ID
			root.Blocks++
		}
	}
	for _, s := range sessions {
		if s.Root == 0 {
			s.BlockedBy = 0 // a deadlock has no root, and the server breaks it
		}
	}
}

// likelierRoot orders those who are in one session's way: the ones that do not wait themselves, then the oldest.
func likelierRoot(a, b *seen) int {
	if waits := a.State == Waiting; waits != (b.State == Waiting) {
		if waits {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(max(b.TransactionAge, b.Age), max(a.TransactionAge, a.Age)), cmp.Compare(a.ID, b.ID))
}
