package look

import (
	"bytes"
	"context"
	"math"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// MONITOR can double a server's work, and with large values multiply it. So it is on only for a part of the time, and
// only for as many bytes as a share of the work that the server has done pays for.
const (
	monitorShare = 0.03
	monitorDuty  = 25 // it is on for one part in this many, at most
	// perByte is about what Redis takes to write a byte of MONITOR's, in seconds.
	perByte = 40e-9
	// blindBytes is the size of a sample on a server that does not tell its work.
	blindBytes = 32 << 10
	// shortest is the least time for which it is worth turning on.
	shortest = time.Millisecond
)

// A sampler is what the samples have come to so far.
type sampler struct {
	watched time.Duration
	bytes   float64
	skipped string // why one was not taken
}

// allowance returns how long and how large the next sample may be, or why there must be none.
func (w *watch) allowance(pause time.Duration) (length time.Duration, size int, objection string) {
	length = pause / monitorDuty
	work, known := w.work()
	if !known {
		return length / 2, blindBytes, ""
	}
	room := work*monitorShare/perByte - w.sampler.bytes
	input, calls := w.gain("total_net_input_bytes"), max(w.gain("total_commands_processed"), 1)
	// Redis serves every client that is ready before it sees that the sample has ended.
	const readyClients, perLine = 100, 40
	oneTurn := input / calls * float64(min(w.last.info.Number("connected_clients"), readyClients))
	rate := (input + perLine*calls) / w.seconds()
	length = min(length, time.Duration(min(room/rate, 1)*float64(time.Second)))
	if room < oneTurn || length < shortest {
		return 0, 0, "a sample of MONITOR would have added too much to the server's work"
	}
	return length, int(room), ""
}

func (w *watch) sample(ctx context.Context, pause time.Duration) {
	length, size, objection := w.allowance(pause)
	if objection != "" || w.refusals["MONITOR"] != "" || w.failure != nil {
		w.sampler.skipped = objection
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := backend.DialDirect(ctx, w.url, w.addr)
	if err != nil {
		w.sampler.skipped = err.Error()
		return
	}
	defer conn.Close()
	replies, err := conn.Exchange(ctx, resp.Command("MONITOR"))
	if err != nil || w.refused("MONITOR", replies[0]) {
		return
	}
	began := time.Now()
	text := conn.Stream(ctx, length, size)
	w.sampler.watched += time.Since(began)
	w.sampler.bytes += float64(len(text))
	if len(text) >= size { // More was on its way.
		w.sampler.bytes += float64(size)
	}
	w.sources["MONITOR"] = true
	for line := range bytes.Lines(text) {
		m, ok := resp.ParseMonitor(string(bytes.TrimRight(line, "\r\n")))
		if !ok {
			continue
		}
		for _, t := range w.talliesOf(m.Args, m.Client) {
			t.sampled++
			t.db = m.DB
		}
	}
}

// hotkeys is a session of HOTKEYS that the look has started.
type hotkeys struct {
	began time.Time
	ratio float64
}

// startHotkeys leaves alone a session of someone else's, and its results.
func (w *watch) startHotkeys(ctx context.Context, end time.Time) *hotkeys {
	earlier := w.ask(ctx, "HOTKEYS", "GET")
	if earlier == nil {
		return nil
	}
	if !earlier.IsNull() {
		w.note("the server's own measure of each key: HOTKEYS has another session's results, until HOTKEYS RESET")
		return nil
	}
	// Tracking a command takes up to a microsecond. Keep that to a hundredth of the work.
	work, _ := w.work()
	ratio := math.Ceil(w.gain("total_commands_processed") * 1e-6 / max(work/100, 1e-4))
	h := &hotkeys{began: time.Now(), ratio: max(ratio, 1)}
	// It stops by itself if the look is killed.
	seconds := strconv.Itoa(int((time.Until(end) + patience).Seconds()) + 1)
	if w.ask(ctx, "HOTKEYS", "START", "METRICS", "1", "CPU", "COUNT", strconv.Itoa(2*listed), "DURATION", seconds,
		"SAMPLE", strconv.Itoa(int(h.ratio))) == nil {
		return nil
	}
	return h
}

func (w *watch) endHotkeys(ctx context.Context, h *hotkeys) {
	if h == nil {
		return
	}
	replies := w.exchange(ctx,
		resp.Command("HOTKEYS", "STOP"), resp.Command("HOTKEYS", "GET"), resp.Command("HOTKEYS", "RESET"))
	if replies == nil || w.refused("HOTKEYS", replies[1]) {
		return
	}
	w.sources["HOTKEYS"], w.tracked = true, map[string]time.Duration{}
	scale := h.ratio * w.seconds() / time.Since(h.began).Seconds()
	n, pairs := replies[1].At(0).Field("by-cpu-time-us").Body()
	for range n / 2 {
		var key, value resp.Raw
		key, pairs = pairs.Cut()
		value, pairs = pairs.Cut()
		micros, _ := value.Int()
		w.tracked[shortened(string(key.Bytes()))] += time.Duration(float64(micros) * scale * float64(time.Microsecond))
	}
}
