package human

import "testing"

func TestCount(t *testing.T) {
	for n, want := range map[float64]string{0: "0", 9999: "9999", 9999.6: "10.0k", 99_960: "100k", 999_600: "1.0M", 2.5e9: "2.5G"} {
		if got := Count(n); got != want {
			t.Errorf("%v is %s, want %s", n, got, want)
		}
	}
}

func TestPercentKeepsItsEndsForNoneAndAll(t *testing.T) {
	for part, want := range map[float64]string{0: "0%", 9: "<1%", 10: "1%", 999: "99%", 1000: "100%"} {
		if got := Percent(part, 1000); got != want {
			t.Errorf("%v of 1000 is %s, want %s", part, got, want)
		}
	}
}
