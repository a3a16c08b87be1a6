// Package console is Quoll's own part in an agent's terminal. It shows the VM's questions and links there, takes the
// user's answers, and gives the agent the images that they paste.
//
// It distrusts the guest, which draws on that terminal and can ask it questions. So it acts only on the user's own
// keys, and takes an answer only on a screen that the guest cannot draw on.
package console

import (
	"context"
	"io"
	"sync"
	"time"

	"quoll/cli/internal/approval"
	"quoll/cli/internal/ask"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/keyboard"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
)

const (
	// reservedKey, with Control, is Quoll's while a question or a link waits. At any other time it is the agent's.
	reservedKey = ']'

	// noticeInterval is how often a notice is drawn, since the agent may draw over it.
	noticeInterval = 300 * time.Millisecond

	// A notice of an image or a link goes away after this long.
	imageNoticeTime = 4 * time.Second
	linkNoticeTime  = 30 * time.Second
)

// A Console is an attach.Console for one VM.
type Console struct {
	Manager vm.Manager
	VM      store.VM
	Record  store.Record

	screen attach.UserScreen
	keys   *keyboard.Reader

	mu       sync.Mutex
	approver *approval.Approver // nil unless the VM asks

	// link is the last that the user has not looked at, and unfinishedLink the start of the next.
	link           string
	unfinishedLink []byte

	// news is a notice that shows until newsEnd.
	news    string
	newsEnd time.Time
}

// Start is that of attach.Console.
func (c *Console) Start(screen attach.UserScreen, keys io.Reader) (io.Reader, io.Writer, func()) {
	c.screen, c.keys = screen, keyboard.NewReader(keys)
	if approver, err := approval.Open(c.Manager, c.VM.Name); err == nil {
		c.approver = &approver
	}
	ctx, stop := context.WithCancel(context.Background())
	go c.showNotices(ctx)
	replace := func(e keyboard.Event) ([]byte, error) { return c.replace(ctx, e), nil }
	return &keyboard.Filter{Keys: c.keys, Replace: replace}, linkWriter{c}, stop
}

// replace returns what the agent gets for an event.
func (c *Console) replace(ctx context.Context, e keyboard.Event) []byte {
	switch {
	case e.Is(keyboard.Ctrl(reservedKey)) && (len(c.questions()) > 0 || c.Link() != ""):
		c.screen.Take(func(show func(string)) { c.converse(ctx, show) })
		return nil
	case e.Is(keyboard.Ctrl('V')):
		return c.pasteClipboard(ctx, e)
	case e.Kind == keyboard.Paste:
		return c.pastePath(ctx, e)
	default:
		return e.Raw
	}
}

func (c *Console) questions() []ask.Question {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.approver == nil {
		return nil
	}
	waiting, _ := c.approver.Waiting() // A question that is missed expires, which means no.
	return waiting
}

func (c *Console) announce(news string, lasts time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.news, c.newsEnd = news, time.Now().Add(lasts)
}

func (c *Console) currentNews() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.newsEnd) {
		return ""
	}
	return c.news
}

func (c *Console) showNotices(ctx context.Context) {
	ticker := time.NewTicker(noticeInterval)
	defer ticker.Stop()
	shown := ""
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		notice := c.currentNews()
		if waiting := c.questions(); len(waiting) > 0 {
			notice = "press Ctrl-] to answer whether it may reach " + waiting[0].Target
			if notice != shown {
				c.screen.Ring()
			}
		}
		if notice != "" {
			c.screen.Notify(notice)
		} else if shown != "" {
			c.screen.Redraw()
		}
		shown = notice
	}
}
