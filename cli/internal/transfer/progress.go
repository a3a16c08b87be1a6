package transfer

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// maxRemarks bounds what is kept of a guest's stderr.
const maxRemarks = 4 << 10

// A progress is a bar on stderr, if that is a terminal. It counts what is written to it.
type progress struct {
	display *mpb.Progress
	bar     *mpb.Bar
}

func newProgress() progress {
	if !term.IsTerminal(2) {
		return progress{}
	}
	display := mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40))
	return progress{display, display.AddBar(0, mpb.PrependDecorators(decor.CountersKibiByte("% .1f of % .1f")), mpb.AppendDecorators(decor.Percentage()))}
}

func (p progress) setTotal(bytes int64) {
	if p.bar != nil {
		p.bar.SetTotal(bytes, false)
	}
}

func (p progress) Write(data []byte) (int, error) {
	if p.bar != nil {
		p.bar.IncrBy(len(data))
	}
	return len(data), nil
}

func (p progress) end() {
	if p.bar != nil {
		p.bar.SetTotal(-1, true)
		p.display.Wait()
	}
}

// remarks are a guest's stderr. If total is set, it gets the number on the first line.
type remarks struct {
	bytes.Buffer
	total func(int64)
}

func (r *remarks) Write(p []byte) (int, error) {
	r.Buffer.Write(p[:min(len(p), maxRemarks-r.Len())])
	if first, _, whole := strings.Cut(r.String(), "\n"); whole && r.total != nil {
		if size, err := strconv.ParseInt(first, 10, 64); err == nil {
			r.total(max(size, 0))
			r.Next(len(first) + 1)
		}
		r.total = nil
	}
	return len(p), nil
}
