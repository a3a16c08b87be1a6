package review

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"quoll/internal/git"
	"quoll/schemas/fsdjob"
)

// gitMode returns the mode that git would give a path, or "" for a directory or nothing.
func gitMode(s fsdjob.State) string {
	switch {
	case s.Hash == "":
		return ""
	case s.Mode&syscall.S_IFMT == syscall.S_IFLNK:
		return git.ModeLink
	case s.Mode&0o100 != 0:
		return git.ModeExecutable
	default:
		return git.ModeFile
	}
}

// sections returns the sections that a change has in a patch. A directory has none. A file that became a link, or the
// reverse, has a removal and an addition.
func (c Change) sections() []Change {
	before, after := gitMode(c.Before), gitMode(c.After)
	if before == after && c.Before.Hash == c.After.Hash {
		return nil
	}
	if before == "" {
		c.Before = fsdjob.State{}
	}
	if after == "" {
		c.After = fsdjob.State{}
	}
	if before == "" || after == "" || c.keepsType() {
		return []Change{c}
	}
	removal := c
	removal.After = fsdjob.State{}
	removal.Patch = c.Removal
	removal.Unshown = c.RemovalUnshown
	addition := c
	addition.Before = fsdjob.State{}
	return []Change{removal, addition}
}

// header returns the start of a section, and the names of its two sides.
func (c Change) header() (text, from, to string) {
	before, after := gitMode(c.Before), gitMode(c.After)
	from, to = quote("a/"+c.Name), quote("b/"+c.Name)
	text = fmt.Sprintf("diff --git %s %s\n", from, to)
	switch {
	case before == "":
		return text + "new file mode " + after + "\n", "/dev/null", to
	case after == "":
		return text + "deleted file mode " + before + "\n", from, "/dev/null"
	case before != after:
		text += fmt.Sprintf("old mode %s\nnew mode %s\n", before, after)
	}
	return text, from, to
}

// text is a section's patch, which only says of a binary file that it differs.
func (c Change) text() string {
	header, from, to := c.header()
	if c.Unshown {
		return header + fmt.Sprintf("Binary files %s and %s differ\n", from, to)
	}
	if c.Patch == "" {
		return header
	}
	return header + fmt.Sprintf("--- %s\n+++ %s\n", from, to) + c.Patch
}

// Patch returns a change as `git diff` would print it. It is not escaped.
func Patch(c Change) string {
	var text strings.Builder
	for _, section := range c.sections() {
		text.WriteString(section.text())
	}
	return text.String()
}

// quote quotes a name that has a space, a quote, a backslash or anything but printable ASCII in it.
func quote(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r >= 0x7f || r == '"' || r == '\\' }) {
		return name
	}
	return git.Quote(name)
}

// WriteExact writes changes as `git diff --binary` would. It holds no binary file in memory.
func (r *Review) WriteExact(ctx context.Context, out io.Writer, changes []Change) error {
	for _, share := range r.inUse {
		if err := r.writeExactShare(ctx, out, share, inShare(changes, share)); err != nil {
			return err
		}
	}
	return nil
}

func (r *Review) writeExactShare(ctx context.Context, out io.Writer, share int, changes []Change) error {
	var sections, binary []Change
	for _, c := range changes {
		sections = append(sections, c.sections()...)
	}
	for _, section := range sections {
		if section.Unshown {
			binary = append(binary, section)
		}
	}
	w := exactWriter{out: out, remaining: sections}
	if err := w.advance(); err != nil {
		return err
	}
	if len(binary) == 0 {
		return nil
	}
	err := r.call(ctx, jobCall{
		share:    share,
		request:  fsdjob.Request{Which: fsdjob.RequestMsg_Which_binary, Binary: selectionOf(binary)},
		changes:  binary,
		onChange: w.writePiece,
	})
	switch {
	case w.writeErr != nil:
		return w.writeErr // A reader that has gone makes the job fail too, but is the cause.
	case err != nil:
		return err
	case w.inBinary:
		return errors.New("a binary patch was cut short")
	default:
		return nil
	}
}

// exactWriter puts the binary patches that the job streams between the other sections.
type exactWriter struct {
	out       io.Writer
	remaining []Change
	inBinary  bool
	writeErr  error
}

func (w *exactWriter) write(text string) error {
	_, w.writeErr = io.WriteString(w.out, text)
	return w.writeErr
}

// advance writes up to the end of the next binary section's header.
func (w *exactWriter) advance() error {
	w.inBinary = false
	for len(w.remaining) > 0 {
		section := w.remaining[0]
		w.remaining = w.remaining[1:]
		if section.Unshown {
			header, _, _ := section.header()
			w.inBinary = true
			return w.write(header)
		}
		if err := w.write(section.text()); err != nil {
			return err
		}
	}
	return nil
}

// writePiece writes a piece of a binary patch. An empty piece ends that patch.
func (w *exactWriter) writePiece(piece Change) error {
	if piece.Patch == "" {
		return w.advance()
	}
	return w.write(piece.Patch)
}
