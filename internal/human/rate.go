package human

import (
	"math"
	"strconv"
)

// Rate words a rate a second as people say it: 500/s, 1.5/s, 30/m, 0.82/s or 10/h. It is exact if
// one of those forms can be, and otherwise has about three digits.
func Rate(perSecond float64) string {
	perMinute, perHour := 60*perSecond, 3600*perSecond
	switch {
	case perSecond == 0 || perSecond >= 1 && whole(100*perSecond):
		return strconv.FormatFloat(math.Round(100*perSecond)/100, 'f', -1, 64) + "/s"
	case whole(perMinute):
		return strconv.FormatFloat(math.Round(perMinute), 'f', -1, 64) + "/m"
	case perSecond >= 0.1 && whole(100*perSecond):
		return Roughly(perSecond) + "/s"
	case whole(perHour):
		return strconv.FormatFloat(math.Round(perHour), 'f', -1, 64) + "/h"
	case perSecond >= 1:
		return Roughly(perSecond) + "/s"
	case perMinute >= 1:
		return Roughly(perMinute) + "/m"
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(perHour, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64) + "/h"
}

func whole(n float64) bool { return math.Abs(n-math.Round(n)) < 1e-12*n }
