package resp

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
)

func TestObtainWastesAtMostAQuarter(t *testing.T) {
	sizes := map[int]int{}
	for n := minBuffer; n < 1<<30; n += 1 + n/97 {
		class, size := classOf(n)
		again, same := classOf(size)
		if size < n || size > n+n/4 || again != class || same != size || sizes[class] != 0 && sizes[class] != size {
			t.Fatalf("%d bytes get %d, in class %d", n, size, class)
		}
		sizes[class] = size
	}
}

// pieces reads a random number of bytes each time.
type pieces struct {
	io.Reader
	random *rand.Rand
}

func (p pieces) Read(b []byte) (int, error) {
	return p.Reader.Read(b[:min(len(b), 1+p.random.IntN(1<<p.random.IntN(20)))])
}

func TestGivenRepliesOutliveTheBuffer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var want [][]byte
	for i := range 300 {
		var reply []byte
		values := 1 + random.IntN(2)*random.IntN(5)
		if values > 1 {
			reply = AppendArray(nil, values)
		}
		for range values {
			reply = AppendBulk(reply, bytes.Repeat([]byte{byte(i)}, random.IntN(1<<random.IntN(20))))
		}
		want = append(want, reply)
	}

	var in Buffer
	var scanner Scanner
	kept := map[int][]byte{}
	source := pieces{bytes.NewReader(bytes.Join(want, nil)), random}
	for i := 0; i < len(want); {
		n, err := scanner.Scan(in.Bytes())
		if n == 0 && err == nil {
			err = in.FillTo(source, scanner.Needs(in.Bytes()))
		} else if n > 0 {
			reply, given := in.Take(n)
			if !bytes.Equal(reply, want[i]) {
				t.Fatalf("reply %d differs", i)
			}
			if given {
				kept[i] = reply
			}
			i++
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for i, reply := range kept {
		if !bytes.Equal(reply, want[i]) {
			t.Errorf("reply %d changed after it was given", i)
		}
	}
	if len(kept) == 0 {
		t.Error("every reply had to be copied")
	}
}
