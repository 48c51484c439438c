package call

import (
	"iter"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Wholes yields the calls of each command or transaction.
func (b *Batch) Wholes() iter.Seq[[]*Call] {
	return func(yield func([]*Call) bool) {
		for rest := b.Calls; len(rest) > 0; {
			n := 1
			for n < len(rest) && (rest[n].Piece || rest[n-1].InTx && rest[n-1].Cmd.Name != "exec") {
				n++
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// Refuse answers a whole command or transaction with an error, so that no part of it runs.
func Refuse(whole []*Call, refusal resp.Raw) {
	if whole[0].InTx {
		whole = whole[len(whole)-1:] // Answering EXEC refuses the transaction.
	}
	for _, c := range whole {
		c.Answer(refusal)
	}
}
