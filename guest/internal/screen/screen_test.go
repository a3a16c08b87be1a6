package screen

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func newScreen(rows, columns int) *Screen {
	return New(rows, columns, io.Discard, Events{Bell: func() {}, Notification: func() {}, Link: func(string) {}})
}

var pieces = []string{
	"text", "日本", "\r\n", "\r\n\r\n\r\n", strings.Repeat("x", 15),
	"\x1b[31mred\x1b[m", "\x1b[3;4H", "\x1b[K", "\x1b[2J",
	"\x1b[?1049h", "\x1b[?25l", "\x1b[?2004h", "\x1b[>1u", "\x1b[<u", "\x1b[>4;2m", "\x1b]2;title\a",
}

func TestATerminalThatJoinsShowsTheSame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := newScreen(8, 200)
		defer first.Close()
		first.Write([]byte(strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 12).Draw(t, "output"), "")))
		first.Write([]byte("\x1b[2;"))
		rows := rapid.IntRange(3, 12).Draw(t, "rows")
		first.Resize(rows, 190)

		joined := newScreen(rows, 190)
		defer joined.Close()
		joined.Write([]byte("$ quoll attach\r\n"))
		joined.Write(first.Draw(true))
		for _, s := range []*Screen{first, joined} {
			s.Write([]byte("2Hrest"))
		}
		require.Equal(t, string(first.Draw(false)), string(joined.Draw(false)))
	})
}

func TestAShorterScreenKeepsTheCursorsLine(t *testing.T) {
	s := newScreen(10, 20)
	defer s.Close()
	s.Write([]byte("1\r\n2\r\n3\r\n4\r\n$ "))
	s.Resize(2, 20)
	s.Write([]byte("typed"))
	assert.Equal(t, "1\n2\n3\n4\n$ typed", s.Text())
}

func TestBellsNotificationsAndLinks(t *testing.T) {
	var seen []string
	s := New(5, 20, io.Discard, Events{
		Bell:         func() { seen = append(seen, "bell") },
		Notification: func() { seen = append(seen, "notification") },
		Link:         func(url string) { seen = append(seen, url) },
	})
	defer s.Close()
	s.Write([]byte("\a\x1b]2;title\a\x1b]9;4;1;50\a\x1b]9;done\a\x1b]7777;https://example.test/a;b\a"))
	assert.Equal(t, []string{"bell", "notification", "https://example.test/a;b"}, seen)
}
