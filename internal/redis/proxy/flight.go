package proxy

import "sync/atomic"

// A flight counts a round's requests, and its stages' work, that have yet to end.
//
// The count is 0 at rest. The session takes 1 from it when it begins to wait, so whoever
// brings it to -1 is the last, and none can before all the work has been added.
type flight struct {
	count  atomic.Int32
	done   chan struct{}
	resume func() // set by park, until wait
}

// Add implements call.Work.
func (f *flight) Add(n int) { f.count.Add(int32(n)) }

// Done implements call.Work.
func (f *flight) Done() {
	if f.count.Add(-1) >= 0 {
		return
	}
	f.count.Store(0)
	if f.resume != nil {
		f.resume()
	} else {
		f.done <- struct{}{}
	}
}

// park has resume called at the end, and reports false if that has come. wait must still follow.
func (f *flight) park(resume func()) bool {
	f.resume = resume
	if f.count.Add(-1) >= 0 {
		return true
	}
	f.count.Store(0)
	return false
}

// ended returns a channel on which the caller must receive the end.
func (f *flight) ended() chan struct{} {
	f.Done()
	return f.done
}

func (f *flight) wait() {
	if f.resume == nil {
		<-f.ended()
	}
	f.resume = nil
}
