package command

import "github.com/heatsink/heatsink/internal/redis/resp"

// A finder appends the positions of a command's keys.
type finder func(dst []int, args [][]byte) []int

// span finds keys from first to last, which counts from the end if negative.
func span(first, last, step int) finder {
	return func(dst []int, args [][]byte) []int { return appendSpan(dst, args, first, last, step) }
}

func appendSpan(dst []int, args [][]byte, first, last, step int) []int {
	end := min(last, len(args)-1)
	if last < 0 {
		end = len(args) + last
	}
	for i := first; i <= end; i += step {
		dst = append(dst, i)
	}
	return dst
}

// counted finds the keys that follow their number, which is at args[at].
func counted(at, step int) finder {
	return func(dst []int, args [][]byte) []int { return appendCounted(dst, args, at, at+1, step) }
}

func appendCounted(dst []int, args [][]byte, at, first, step int) []int {
	if at >= len(args) {
		return dst
	}
	n, _ := resp.ParseInt(args[at])
	for i := first; n > 0 && i < len(args); i, n = i+step, n-1 {
		dst = append(dst, i)
	}
	return dst
}

// both finds the keys of a, which may be nil, and then those of b.
func both(a, b finder) finder {
	if a == nil {
		return b
	}
	return func(dst []int, args [][]byte) []int { return b(a(dst, args), args) }
}

// stored finds the first key, and any named by an option from args[from] on.
func stored(from int) finder {
	return both(span(1, 1, 1), func(dst []int, args [][]byte) []int {
		for i := from; i+1 < len(args); i++ {
			switch {
			case resp.Is(args[i], "store"), resp.Is(args[i], "storedist"):
				i++
				dst = append(dst, i)
			case resp.Is(args[i], "by"), resp.Is(args[i], "get"):
				i++
			}
		}
		return dst
	})
}

func streams(dst []int, args [][]byte) []int {
	_, first := streamOptions(args)
	for i := range (len(args) - first) / 2 {
		dst = append(dst, first+i)
	}
	return dst
}

// streamOptions returns the positions of BLOCK's value, or 0, and of the first stream.
func streamOptions(args [][]byte) (block, first int) {
	for i := 1; i+1 < len(args); i++ {
		switch {
		case resp.Is(args[i], "streams"):
			return block, i + 1
		case resp.Is(args[i], "block"):
			i++
			block = i
		case resp.Is(args[i], "group"):
			i += 2
		}
	}
	return block, len(args)
}

func migrated(dst []int, args [][]byte) []int {
	for i := 6; i < len(args); i++ {
		switch {
		case resp.Is(args[i], "keys"):
			return span(i+1, -1, 1)(dst, args)
		case resp.Is(args[i], "auth"):
			i++
		case resp.Is(args[i], "auth2"):
			i += 2
		}
	}
	return span(3, 3, 1)(dst, args)
}
