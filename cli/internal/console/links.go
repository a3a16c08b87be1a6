package console

import (
	"regexp"
)

// This file keeps the URL that the guest last wanted opened.

// maxLink is longer than a login's URL.
const maxLink = 4096

// webLink leaves out the schemes that open the host's files and programs, and all that could disguise a text.
var webLink = regexp.MustCompile(`^https?://[!-~]+$`)

// A linkWriter takes URLs, one to a line.
type linkWriter struct{ *Console }

func (w linkWriter) Write(data []byte) (int, error) {
	for _, b := range data {
		if b == '\n' {
			w.offer(string(w.unfinishedLink))
			w.unfinishedLink = nil
		} else if len(w.unfinishedLink) <= maxLink {
			w.unfinishedLink = append(w.unfinishedLink, b)
		}
	}
	return len(data), nil
}

func (c *Console) offer(link string) {
	if len(link) > maxLink || !webLink.MatchString(link) {
		return
	}
	c.announce("press Ctrl-] to see the link that it wants you to open: "+link, linkNoticeTime)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link = link
}

// Link returns a URL that the guest wanted opened and the user has not looked at, or "".
func (c *Console) Link() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link
}

func (c *Console) takeLink() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	link := c.link
	c.link, c.news = "", ""
	return link
}
