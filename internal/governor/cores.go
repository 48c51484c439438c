package governor

const (
	// busy is the share of its cores' time at which the process gets twice as many.
	busy = 0.85
	// slack is the share below which half of them would do. It is over a half, because fewer waste less.
	slack = 0.6
	// slackLooks in a row take cores away, so that a pause between bursts does not.
	slackLooks = 3
	// maxRest bounds the looks for which a busy process is kept from more cores.
	maxRest = 16
)

// cores decides how many the process may use.
//
// More are of no use if other programs are keeping them busy. That shows as slack
// just after a rise, and each time the next rise is put off for longer.
type cores struct {
	most, inUse int

	slackFor int // looks in a row
	age      int // looks since inUse changed
	rest     int // the age that allows a rise
}

// adapt takes the cores' worth of time that the process has used since the last look.
func (c *cores) adapt(used float64) {
	c.age++
	c.slackFor++
	share := used / float64(c.inUse)
	if share >= slack {
		c.slackFor = 0
	}
	switch {
	case share >= busy && c.inUse < c.most && c.age >= c.rest:
		c.inUse, c.age = min(2*c.inUse, c.most), 0
	case c.slackFor >= slackLooks && c.inUse > 1:
		c.rest = min(max(2*c.rest, slackLooks), maxRest)
		if c.age > maxRest {
			c.rest = 0
		}
		c.inUse, c.age, c.slackFor = (c.inUse+1)/2, 0, 0
	case c.age > maxRest:
		c.rest = 0
	}
}
