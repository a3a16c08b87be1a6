package report

import (
	"os"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// A Progress is a bar on stderr, if that is a terminal. It counts what is written to it.
type Progress struct {
	display *mpb.Progress
	bar     *mpb.Bar
}

// NewProgress must be ended.
func NewProgress() Progress {
	if !term.IsTerminal(2) {
		return Progress{}
	}
	display := mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40))
	return Progress{display, display.AddBar(0, mpb.PrependDecorators(decor.CountersKibiByte("% .1f of % .1f")), mpb.AppendDecorators(decor.Percentage()))}
}

// SetTotal says how much is to come.
func (p Progress) SetTotal(bytes int64) {
	if p.bar != nil {
		p.bar.SetTotal(bytes, false)
	}
}

func (p Progress) Write(data []byte) (int, error) {
	if p.bar != nil {
		p.bar.IncrBy(len(data))
	}
	return len(data), nil
}

// End leaves the bar on the screen, as it stands.
func (p Progress) End() {
	if p.bar != nil {
		p.bar.SetTotal(-1, true)
		p.display.Wait()
	}
}
