package console

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/desktop"
	"quoll/cli/internal/keyboard"
	"quoll/cli/internal/report"
	"quoll/cli/internal/workdir"
	"quoll/internal/readfile"
	"quoll/schemas/agent"
)

// This file copies an image that the user pastes or drops into the guest, and pastes its path there instead. That is
// how agents take an image.

const (
	// maxImage is more than any provider takes.
	maxImage = 32 << 20

	// sendTimeout bounds the wait for a guest, during which no key reaches it.
	sendTimeout = 30 * time.Second

	guestDir = "/tmp/quoll-images"
)

// extensionOf returns "" for anything but an image of a type that models take.
//
//guard:only-images ".png"
func extensionOf(data []byte) string {
	switch kind := http.DetectContentType(data); kind {
	case "image/png", "image/jpeg", "image/gif", "image/webp":
		return "." + strings.TrimPrefix(kind, "image/")
	default:
		return ""
	}
}

func (c *Console) pasteClipboard(ctx context.Context, e keyboard.Event) []byte {
	image := desktop.ClipboardImage(workdir.Projects(c.Record.Settings), maxImage)
	return c.pasteImage(ctx, e, image, "the image in your clipboard")
}

func (c *Console) pastePath(ctx context.Context, e keyboard.Event) []byte {
	path := onePath(e.Pasted())
	if path == "" {
		return e.Raw
	}
	image, err := readImage(path)
	if err != nil {
		c.announce(report.Escape(err.Error()), imageNoticeTime)
	}
	return c.pasteImage(ctx, e, image, report.Escape(filepath.Base(path)))
}

// pasteImage passes the event on as it is, unless the data is an image.
func (c *Console) pasteImage(ctx context.Context, e keyboard.Event, data []byte, what string) []byte {
	extension := extensionOf(data)
	if len(data) == 0 || extension == "" {
		return e.Raw
	}
	path := guestDir + "/" + strings.ToLower(rand.Text()[:8]) + extension
	if err := c.send(ctx, data, path); err != nil {
		c.announce("cannot send "+what+": "+report.Escape(err.Error()), imageNoticeTime)
		return nil
	}
	c.announce(fmt.Sprintf("sent %s to the agent, %s", what, config.Size(int64(len(data)))), imageNoticeTime)
	return keyboard.Bracket(path)
}

func (c *Console) send(ctx context.Context, data []byte, path string) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	result, err := attach.Capture(ctx, c.VM, attach.Execution{
		Command: agent.Command{Args: []string{"sh", "-c", `mkdir -p "$0" && cat >"$1"`, guestDir, path}},
		Streams: &attach.Streams{In: bytes.NewReader(data), Out: io.Discard, Err: io.Discard},
	})
	if err == nil && result.Status != 0 {
		return errors.New("the guest cannot write " + guestDir)
	}
	return err
}

var shellEscape = regexp.MustCompile(`\\(.)`)

// onePath returns the path that a text is, in any of the ways in which terminals write a file that is dropped, or "".
func onePath(text string) string {
	text = strings.TrimSpace(text)
	if strings.ContainsAny(text, "\r\n\x00") {
		return ""
	}
	switch address, err := url.Parse(text); {
	case err == nil && address.Scheme == "file":
		text = address.Path
	case len(text) > 2 && text[0] == '\'' && text[len(text)-1] == '\'':
		text = strings.ReplaceAll(text[1:len(text)-1], `'\''`, "'")
	case len(text) > 2 && text[0] == '"' && text[len(text)-1] == '"':
		text = shellEscape.ReplaceAllString(text[1:len(text)-1], "$1")
	default:
		text = shellEscape.ReplaceAllString(text, "$1")
	}
	if !filepath.IsAbs(text) {
		return ""
	}
	return text
}

// readImage returns nothing for what is no image. It follows no link at the path's end, which a guest may have planted.
func readImage(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil // It is only a text, or a path in the guest.
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, nil
	}
	var start [512]byte
	size, _ := file.ReadAt(start[:], 0) // A short file ends early.
	if extensionOf(start[:size]) == "" {
		return nil, nil
	}
	return readfile.All(file, filepath.Base(path), maxImage)
}
