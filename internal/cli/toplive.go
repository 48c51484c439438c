package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
)

const (
	topRefresh = 500 * time.Millisecond
	topTimeout = 2 * time.Second
)

// topScreen is the live view. One request is in flight or waiting at a time.
type topScreen struct {
	fetch func(heatsink.TopOptions) tea.Msg
	opts  heatsink.TopOptions

	top           heatsink.Top
	err           error // of the last request; top is then an old one
	paused        bool
	scroll        int
	width, height int
}

func watchTop(ctx context.Context, con *console, opts heatsink.TopOptions, first heatsink.Top) error {
	screen := &topScreen{opts: opts, top: first, width: 80, height: 24, fetch: func(opts heatsink.TopOptions) tea.Msg {
		ctx, cancel := context.WithTimeout(ctx, topTimeout)
		defer cancel()
		top, err := con.node.Top(ctx, opts)
		if err != nil {
			return err
		}
		return withAppKeys(top, opts)
	}}
	_, err := tea.NewProgram(screen,
		tea.WithContext(ctx), tea.WithInput(con.in), tea.WithOutput(con.out), tea.WithoutSignalHandler()).Run()
	if ctx.Err() != nil {
		return nil // a signal is a normal way to leave
	}
	return err
}

func (s *topScreen) Init() tea.Cmd { return s.refresh() }

func (s *topScreen) refresh() tea.Cmd {
	opts := s.opts
	return tea.Tick(topRefresh, func(time.Time) tea.Msg { return s.fetch(opts) })
}

func (s *topScreen) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case heatsink.Top:
		s.err = nil
		if !s.paused {
			s.top = msg
		}
		return s, s.refresh()
	case error:
		s.err = msg
		return s, s.refresh()
	case tea.WindowSizeMsg:
		s.width, s.height = max(msg.Width, 1), max(msg.Height, 1)
	case tea.KeyPressMsg:
		return s, s.press(msg.String())
	}
	return s, nil
}

func (s *topScreen) press(key string) tea.Cmd {
	_, _, room := s.layout()
	switch key {
	case "q", "esc", "ctrl+c":
		return tea.Quit
	case "space", "p":
		s.paused = !s.paused
	case "s":
		sorts := []string{"requests", "reads", "writes", "bytes", "cost"}
		s.opts.Sort = sorts[(slices.Index(sorts, s.opts.Sort)+1)%len(sorts)]
		s.scroll, s.paused = 0, false
	case "down", "j":
		s.scroll++
	case "up", "k":
		s.scroll--
	case "pgdown":
		s.scroll += room
	case "pgup":
		s.scroll -= room
	case "home", "g":
		s.scroll = 0
	case "end", "G":
		s.scroll = len(s.top.Keys)
	}
	s.scroll = max(min(s.scroll, len(s.top.Keys)-room), 0)
	return nil
}

// layout returns the lines that stay in place, those that scroll, and how many of the latter fit.
func (s *topScreen) layout() (fixed, keys []string, room int) {
	page := topPage{top: s.top, sort: s.opts.Sort, width: s.width}
	if s.err != nil {
		alarm := ansi.Style{}.Reverse(true).ForegroundColor(ansi.Red)
		at := s.top.At.Local().Format(time.TimeOnly)
		fixed = []string{alarm.Styled("DISCONNECTED; showing " + at), apiv1.Printable(s.err.Error())}
	}
	keys = page.keys()
	fixed = append(append(fixed, page.summary(max(s.height/6, 2))...), keys[0])
	return fixed, keys[1:], max(s.height-len(fixed)-1, 0)
}

func (s *topScreen) View() tea.View {
	lines, keys, room := s.layout()
	first := max(min(s.scroll, len(keys)-room), 0)
	shown := keys[first:min(first+room, len(keys))]
	lines = append(append(lines, shown...), make([]string, room-len(shown))...)

	pause := "space pause"
	if s.paused {
		pause = "PAUSED: space resumes"
	}
	help := fmt.Sprintf("q quit   s sort: %s   %s   ↑↓ keys %d-%d of %d",
		s.opts.Sort, pause, min(first+1, len(keys)), first+len(shown), len(keys))
	lines = append(lines[:min(len(lines), s.height-1)], ansi.Style{}.Faint().Styled(help))
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, s.width, "…")
	}
	view := tea.NewView(strings.Join(lines, "\n"))
	view.AltScreen = true
	return view
}
