package report

import (
	"fmt"
	"os"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

// Progress counts the bytes that are written to it, and shows them as a bar on stderr if that is a terminal.
type Progress struct {
	display *mpb.Progress
	bar     *mpb.Bar
}

// NewProgress starts a bar. The caller must call End.
func NewProgress() Progress {
	if !stderrIsTerminal() {
		return Progress{}
	}
	display := mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40))
	sizes := mpb.PrependDecorators(decor.Any(describeSizes))
	return Progress{display: display, bar: display.AddBar(0, sizes)}
}

// describeSizes leaves out a total that is not known.
func describeSizes(s decor.Statistics) string {
	done := fmt.Sprintf("% .1f", decor.SizeB1024(s.Current))
	if s.Total <= 0 {
		return done
	}
	return fmt.Sprintf("%s of % .1f, %d%%", done, decor.SizeB1024(s.Total), 100*s.Current/s.Total)
}

// SetTotal sets the number of bytes at which the bar is full.
func (p Progress) SetTotal(total int64) {
	if p.bar != nil {
		p.bar.SetTotal(total, false)
	}
}

// Write advances the bar by the length of data. It never fails.
func (p Progress) Write(data []byte) (int, error) {
	if p.bar != nil {
		p.bar.IncrBy(len(data))
	}
	return len(data), nil
}

// End stops the bar, and leaves it on the screen as it stands.
func (p Progress) End() {
	if p.bar != nil {
		p.bar.SetTotal(-1, true)
		p.display.Wait()
	}
}
