package pebbletable

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// heat counts requests by region. The counts are saved so that another process
// can show them. A nil heat, as a snapshot has, counts and saves nothing.
type heat struct {
	dir    string
	splits [][]byte
	counts []counts // one more than splits
	saved  savedHeat
}

type counts struct{ reads, writes atomic.Uint64 }

type savedHeat struct {
	Version int      `json:"version"`
	Reads   []uint64 `json:"reads"`
	Writes  []uint64 `json:"writes"`
}

func loadHeat(dir string, splits [][]byte) *heat {
	h := &heat{dir: dir, splits: splits, counts: make([]counts, len(splits)+1)}
	// Counts that are missing or unreadable start again; they must not stop the table.
	var saved savedHeat
	err := readJSON(dir, heatFile, &saved)
	if err == nil && len(saved.Reads) == len(h.counts) && len(saved.Writes) == len(h.counts) {
		for i := range h.counts {
			h.counts[i].reads.Store(saved.Reads[i])
			h.counts[i].writes.Store(saved.Writes[i])
		}
	}
	h.saved = h.now()
	return h
}

func (h *heat) at(key []byte) *counts {
	i, found := slices.BinarySearchFunc(h.splits, key, bytes.Compare)
	if found {
		i++
	}
	return &h.counts[i]
}

// countReads counts a page, which is sorted one way or the other.
func (h *heat) countReads(rows []engine.Row) {
	if h == nil || len(rows) == 0 {
		return
	}
	if c := h.at(rows[0].Key); c == h.at(rows[len(rows)-1].Key) {
		c.reads.Add(uint64(len(rows)))
		return
	}
	h.countReads(rows[:len(rows)/2])
	h.countReads(rows[len(rows)/2:])
}

func (h *heat) now() savedHeat {
	now := savedHeat{Version: formatVersion}
	for i := range h.counts {
		now.Reads = append(now.Reads, h.counts[i].reads.Load())
		now.Writes = append(now.Writes, h.counts[i].writes.Load())
	}
	return now
}

// save writes the counts if they have changed. Only the upkeep and the store's close call it, never together.
func (h *heat) save() error {
	if h == nil {
		return nil
	}
	now := h.now()
	if slices.Equal(now.Reads, h.saved.Reads) && slices.Equal(now.Writes, h.saved.Writes) {
		return nil
	}
	err := writeJSON(h.dir, heatFile, now)
	if err == nil {
		h.saved = now
	}
	return err
}

// regions returns each region with its counts.
func (h *heat) regions() []engine.Region {
	regions := make([]engine.Region, len(h.counts))
	for i := range regions {
		regions[i].Reads, regions[i].Writes = h.counts[i].reads.Load(), h.counts[i].writes.Load()
		if i > 0 {
			regions[i-1].End, regions[i].Start = bytes.Clone(h.splits[i-1]), bytes.Clone(h.splits[i-1])
		}
	}
	return regions
}
