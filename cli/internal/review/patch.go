package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"quoll/internal/git"
	"quoll/schemas/job"
)

// gitMode is empty for what git does not track.
func gitMode(s job.State) string {
	switch {
	case s.Hash == "":
		return ""
	case s.Mode&syscall.S_IFMT == syscall.S_IFLNK:
		return "120000"
	case s.Mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

// sections returns a change as git would have it: nothing for a folder, and two changes for a file that became a link or the reverse.
func (c Change) sections() []Change {
	before, after := gitMode(c.Before), gitMode(c.After)
	if before == after && c.Before.Hash == c.After.Hash {
		return nil
	}
	if before == "" {
		c.Before = job.State{}
	}
	if after == "" {
		c.After = job.State{}
	}
	if before == "" || after == "" || c.Before.Mode&syscall.S_IFMT == c.After.Mode&syscall.S_IFMT {
		return []Change{c}
	}
	removal, addition := c, c
	removal.After, removal.Patch, removal.Unshown = job.State{}, c.Removal, c.RemovalUnshown
	addition.Before = job.State{}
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
	} else if c.Patch == "" {
		return header
	}
	return header + fmt.Sprintf("--- %s\n+++ %s\n", from, to) + c.Patch
}

// Patch writes a change as `git diff` would. It is not escaped.
func Patch(c Change) string {
	var text strings.Builder
	for _, section := range c.sections() {
		text.WriteString(section.text())
	}
	return text.String()
}

// quote is git's way with a name that has a space or worse in it.
func quote(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r >= 0x7f || r == '"' || r == '\\' }) {
		return name
	}
	return git.Quote(name)
}

// WriteExact writes changes as `git diff --binary` would. It holds no binary file in memory.
func (r *Review) WriteExact(ctx context.Context, out io.Writer, changes []Change) error {
	for _, share := range r.reviewed() {
		var sections, binary []Change
		for _, c := range inShare(changes, share) {
			sections = append(sections, c.sections()...)
		}
		for _, section := range sections {
			if section.Unshown {
				binary = append(binary, section)
			}
		}
		w := exactWriter{out: out, left: sections}
		if err := w.advance(); err != nil {
			return err
		} else if len(binary) == 0 {
			continue
		}
		err := r.run(ctx, share, job.Request{Which: job.RequestMsg_Which_binary, Binary: selectionOf(binary)}, binary, w.hear)
		// A reader that has gone closes the job's wire too, and is the error to report.
		if err = cmp.Or(w.failure, err); err != nil {
			return err
		} else if w.inBinary {
			return errors.New("a binary patch was cut short")
		}
	}
	return nil
}

// An exactWriter puts the job's binary patches between the other sections.
type exactWriter struct {
	out      io.Writer
	left     []Change
	inBinary bool
	failure  error
}

func (w *exactWriter) write(text string) error {
	_, w.failure = io.WriteString(w.out, text)
	return w.failure
}

// advance writes up to the end of the next binary section's header.
func (w *exactWriter) advance() error {
	w.inBinary = false
	for len(w.left) > 0 {
		section := w.left[0]
		w.left = w.left[1:]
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

func (w *exactWriter) hear(piece Change) error {
	if piece.Patch == "" {
		return w.advance()
	}
	return w.write(piece.Patch)
}
