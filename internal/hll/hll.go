// Package hll counts distinct strings with the HyperLogLog that Redis uses: the
// same hash, registers, estimate and stored form.
package hll

import (
	"iter"
	"math"
	"math/bits"
	"slices"
)

const (
	indexBits = 14
	// Registers is how many a sketch has, which sets the standard error at 0.81%.
	Registers = 1 << indexBits
	maxRank   = 64 - indexBits + 1
	// maxSparse is where keeping a list in order starts to cost more than the memory it saves.
	maxSparse = 1024
)

// Mark is what one element does to a sketch: it raises a register to a rank.
// Marks sort by register, then by rank.
type Mark uint32

func newMark(register int, rank uint8) Mark { return Mark(register)<<8 | Mark(rank) }

// Register returns the index of the register.
func (m Mark) Register() int { return int(m >> 8) }

// Rank returns the register's value, from 1 to 51.
func (m Mark) Rank() uint8 { return uint8(m) }

// Hash returns an element's mark, which serves for any number of sketches.
func Hash(element string) Mark {
	h := murmur64A(element, 0xadc83b19)
	return newMark(int(h%Registers), uint8(bits.TrailingZeros64(h>>indexBits|1<<(maxRank-1))+1))
}

func murmur64A(s string, seed uint64) uint64 {
	const m, r = 0xc6a4a7935bd1e995, 47
	h := seed ^ uint64(len(s))*m
	for ; len(s) >= 8; s = s[8:] {
		k := littleEndian(s[:8]) * m
		h = (h ^ (k^k>>r)*m) * m
	}
	if len(s) > 0 {
		h = (h ^ littleEndian(s)) * m
	}
	h = (h ^ h>>r) * m
	return h ^ h>>r
}

func littleEndian(s string) (n uint64) {
	for i := len(s) - 1; i >= 0; i-- {
		n = n<<8 | uint64(s[i])
	}
	return n
}

// Sketch is a set of elements, reduced to registers. The zero Sketch is empty.
type Sketch struct {
	sparse []Mark            // the registers above 0, in order, until there are too many
	dense  *[Registers]uint8 // all registers, from then on
}

// Add applies a mark, and reports whether that changed the sketch.
func (s *Sketch) Add(m Mark) bool {
	if s.dense == nil {
		return s.addSparse(m)
	}
	register := &s.dense[m.Register()%Registers]
	if *register >= m.Rank() {
		return false
	}
	*register = m.Rank()
	return true
}

func (s *Sketch) addSparse(m Mark) bool {
	i := s.seek(m.Register())
	switch {
	case i < len(s.sparse) && s.sparse[i].Register() == m.Register():
		raised := m > s.sparse[i]
		s.sparse[i] = max(s.sparse[i], m)
		return raised
	case len(s.sparse) < maxSparse:
		s.sparse = slices.Insert(s.sparse, i, m)
	default:
		s.dense = new([Registers]uint8)
		for _, m := range append(s.sparse, m) {
			s.dense[m.Register()] = m.Rank()
		}
		s.sparse = nil
	}
	return true
}

// seek returns where a register is, or belongs, in the sparse list. Hashes spread
// evenly, so a guess lands a few steps away, which costs less than a binary search.
func (s *Sketch) seek(register int) int {
	list, lowest := s.sparse, newMark(register, 0)
	if len(list) == 0 || list[len(list)-1] < lowest {
		return len(list) // as always when decoding
	}
	i := register * len(list) / Registers
	for list[i] < lowest {
		i++
	}
	for i > 0 && list[i-1] >= lowest {
		i--
	}
	return i
}

// Merge adds the elements of other, and reports whether that changed the sketch.
func (s *Sketch) Merge(other *Sketch) (changed bool) {
	if other.dense != nil && s.dense != nil {
		before := *s.dense
		for i, rank := range other.dense {
			s.dense[i] = max(s.dense[i], rank)
		}
		return *s.dense != before
	}
	for m := range other.Marks() {
		changed = s.Add(m) || changed
	}
	return changed
}

// Marks returns the registers above 0, in order.
func (s *Sketch) Marks() iter.Seq[Mark] {
	return func(yield func(Mark) bool) {
		for _, m := range s.sparse {
			if !yield(m) {
				return
			}
		}
		if s.dense != nil {
			for i, rank := range s.dense {
				if rank > 0 && !yield(newMark(i, rank)) {
					return
				}
			}
		}
	}
}

// Empty reports whether nothing was added.
func (s *Sketch) Empty() bool { return s.dense == nil && len(s.sparse) == 0 }

// Size returns the bytes of memory that the registers take.
func (s *Sketch) Size() int {
	if s.dense != nil {
		return Registers
	}
	return 4 * cap(s.sparse)
}

// Count estimates the distinct elements, as PFCOUNT does. The estimator is
// Otmar Ertl's, which needs no table of biases.
func (s *Sketch) Count() int64 {
	const m = Registers
	ranks := [maxRank + 1]float64{0: m}
	for mark := range s.Marks() {
		ranks[0]--
		ranks[mark.Rank()]++
	}
	z := m * tau(1-ranks[maxRank]/m)
	for rank := maxRank - 1; rank > 0; rank-- {
		z = (z + ranks[rank]) / 2
	}
	z += m * sigma(ranks[0]/m)
	return int64(min(math.Round(m*m/(2*math.Ln2)/z), 1<<62))
}

// sigma corrects for the share x of registers that are still 0.
func sigma(x float64) float64 {
	if x == 1 {
		return math.Inf(1)
	}
	sum := x
	for weight, last := 1.0, -1.0; sum != last; weight *= 2 {
		x *= x
		last, sum = sum, sum+x*weight
	}
	return sum
}

// tau corrects for the share 1-x of registers that can rise no further.
func tau(x float64) float64 {
	if x == 0 || x == 1 {
		return 0
	}
	sum := 1 - x
	for weight, last := 0.5, -1.0; sum != last; weight /= 2 {
		x = math.Sqrt(x)
		last, sum = sum, sum-(1-x)*(1-x)*weight
	}
	return sum / 3
}
