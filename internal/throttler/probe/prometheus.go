package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
)

const maxPrometheusReply = 8 << 20

// Prometheus evaluates a PromQL query on the server at base. It returns the
// highest value of the result, and the instance label of that series.
func Prometheus(
	ctx context.Context, client *http.Client, base *url.URL, query string,
) (value float64, instance string, err error) {
	u := base.JoinPath("api/v1/query")
	params := u.Query()
	params.Set("query", query)
	u.RawQuery = params.Encode()
	_, body, err := Get(ctx, client, u, maxPrometheusReply)
	var reply struct {
		Error string
		Data  struct {
			ResultType string
			Result     json.RawMessage
		}
	}
	unreadable := json.Unmarshal(body, &reply)
	switch {
	case reply.Error != "":
		return 0, "", fmt.Errorf("the query failed: %s", reply.Error)
	case err != nil:
		return 0, "", err
	case unreadable != nil:
		return 0, "", fmt.Errorf("its reply is not Prometheus's: %w", unreadable)
	}
	return worstSeries(reply.Data.ResultType, reply.Data.Result)
}

func worstSeries(resultType string, result json.RawMessage) (worst float64, instance string, err error) {
	series := make([]struct {
		Metric struct{ Instance string }
		Value  [2]any // the time, and the number as text
	}, 1)
	switch resultType {
	case "scalar":
		err = json.Unmarshal(result, &series[0].Value)
	case "vector":
		err = json.Unmarshal(result, &series)
	default:
		err = fmt.Errorf("the query returned a %.20q; it must return a scalar or an instant vector", resultType)
	}
	if err != nil {
		return 0, "", err
	}
	if len(series) == 0 {
		return 0, "", errors.New("the query returned no series")
	}
	for i, s := range series {
		text, _ := s.Value[1].(string)
		value, err := parseNumber(text)
		if err != nil {
			return 0, "", err
		}
		if i == 0 || value > worst {
			worst, instance = value, s.Metric.Instance
		}
	}
	return worst, instance, nil
}
