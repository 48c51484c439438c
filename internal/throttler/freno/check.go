package freno

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/throttler"
)

// checkBody is Freno's four fields, and then ours.
type checkBody struct {
	StatusCode       int
	Value, Threshold float64
	Message          string

	Reason      string  `json:",omitempty"`
	Signal      string  `json:",omitempty"`
	Host        string  `json:",omitempty"`
	WaitSeconds float64 `json:",omitempty"`
}

// check serves /check[-read][-if-exists]/APP/TYPE/STORE[/THRESHOLD].
func (h *handler) check(w http.ResponseWriter, r *http.Request, path []string) {
	var forwardedFor string
	if values := r.Header["X-Forwarded-For"]; values != nil {
		forwardedFor = values[0]
	}
	req := throttler.Request{
		App: path[1], Type: path[2], Store: path[3], From: CallerAddress(forwardedFor, r.RemoteAddr),
		Low: r.URL.RawQuery != "" && r.URL.Query().Get("p") == "low", Read: len(path) == 5,
	}
	if req.Read {
		var err error
		req.MaxLag, err = strconv.ParseFloat(path[4], 64)
		if err != nil || math.IsInf(req.MaxLag, 0) {
			reply(w, fmt.Errorf("the threshold %.40q is not a number", path[4]))
			return
		}
	}
	if req.Type == "" {
		req.Type = "none" // the throttler would take no type for any
	}

	verdict, err := h.Throttler.Check(req)
	var body checkBody
	switch {
	case err == nil && verdict.Outcome == throttler.OK:
		admit(w, r, verdict)
		return
	case err == nil:
		body = refusal(verdict)
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(verdict.Wait.Seconds()))))
	case errors.Is(err, throttler.ErrNoStore):
		body = checkBody{StatusCode: http.StatusNotFound, Message: "No such metric", Reason: err.Error()}
		if strings.HasSuffix(path[0], "-if-exists") {
			body.StatusCode = http.StatusOK
		}
	case req.App == "":
		body = checkBody{StatusCode: http.StatusExpectationFailed, Message: err.Error()}
	default:
		body = checkBody{StatusCode: http.StatusInternalServerError, Message: err.Error()}
	}
	w.Header().Set("Content-Type", "application/json")
	if body.Reason != "" {
		// Most clients send HEAD, and see no body.
		w.Header().Set("Heatsink-Reason", strings.Trim(strconv.QuoteToASCII(body.Reason), `"`))
	}
	w.WriteHeader(body.StatusCode)
	if r.Method == http.MethodGet {
		_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
	}
}

// CallerAddress returns what X-Forwarded-For says, or else the peer's IP address.
func CallerAddress(forwardedFor, peer string) string {
	if forwardedFor != "" {
		return forwardedFor
	}
	host, _, _ := net.SplitHostPort(peer)
	return host
}

// admit writes the common answer without reflection.
func admit(w http.ResponseWriter, r *http.Request, v throttler.Verdict) {
	if r.Method == http.MethodHead {
		return
	}
	w.Header()["Content-Type"] = []string{"application/json"}
	body := append(make([]byte, 0, 96), `{"StatusCode":200,"Value":`...)
	body = append(strconv.AppendFloat(body, v.Value, 'f', -1, 64), `,"Threshold":`...)
	body = append(strconv.AppendFloat(body, v.Threshold, 'f', -1, 64), `,"Message":""}`+"\n"...)
	_, _ = w.Write(body)
}

func refusal(v throttler.Verdict) checkBody {
	body := checkBody{
		Value: v.Value, Threshold: v.Threshold,
		Reason: v.Reason(), Signal: v.Signal, Host: v.Host, WaitSeconds: v.Wait.Seconds(),
	}
	switch v.Outcome {
	case throttler.Paced:
		body.StatusCode, body.Message = http.StatusTooManyRequests, "Paced"
	case throttler.Exceeded:
		body.StatusCode, body.Message = http.StatusTooManyRequests, "Threshold exceeded"
	case throttler.Denied, throttler.Yielding:
		body.StatusCode, body.Message = http.StatusExpectationFailed, "App denied"
	default:
		body.StatusCode, body.Message = http.StatusInternalServerError, body.Reason
		if errors.Is(v.Failure, throttler.ErrNoHosts) {
			body.Message = "No hosts found"
		}
	}
	return body
}
