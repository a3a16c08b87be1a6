package command

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
)

// maxLogLine is where a line that never ends is broken.
const maxLogLine = 64 << 10

// A logLine is one line of `logs`. Its stream is stdout or stderr, console, or a process of the host's.
type logLine struct {
	Time   time.Time `json:"time"`
	Stream string    `json:"stream"`
	Text   string    `json:"text"`
}

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "logs [-f] NAME", DisableFlagsInUseLine: true, Args: takes(1, 1), Example: "  quoll logs -f dev",
		Short: "Show what a VM's own command has written, or if it has none, its console",
	}
	asJSON := jsonFlag(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "wait for more, until the VM stops")
	console := cmd.Flags().Bool("console", false, "show the guest's console and the messages of the VM's processes")
	cmd.RunE = withHome(func(home home, _ *cobra.Command, args []string) error {
		vm, record, err := find(home, args[0])
		if err != nil {
			return err
		}
		source := logSource{vm: vm, unfinished: map[string]logLine{}}
		read := source.output
		if *console || len(record.Args()) == 0 || record.Ephemeral {
			read = source.console
		}
		for ; ; time.Sleep(followInterval) {
			last := !*follow || !vm.Supervised()
			lines, err := read(last)
			for i := 0; i < len(lines) && err == nil; i++ {
				err = lines[i].print(*asJSON)
			}
			if err != nil || last {
				return err
			}
		}
	})
	return cmd
}

type logSource struct {
	vm         store.VM
	cursor     store.Cursor
	unfinished map[string]logLine // by stream
}

// output holds a line back until it has ended, unless this is the last look.
func (s *logSource) output(last bool) (lines []logLine, _ error) {
	pieces, err := s.vm.Output(&s.cursor)
	for _, piece := range pieces {
		for text := range strings.Lines(string(piece.Data)) {
			line := logLine{piece.Time, piece.Stream, s.unfinished[piece.Stream].Text + text}
			if s.unfinished[piece.Stream] = line; strings.HasSuffix(text, "\n") || len(line.Text) > maxLogLine {
				line.Text = strings.TrimSuffix(strings.TrimSuffix(line.Text, "\n"), "\r")
				lines = append(lines, line)
				delete(s.unfinished, piece.Stream)
			}
		}
	}
	if last {
		lines = append(lines, slices.SortedFunc(maps.Values(s.unfinished), func(a, b logLine) int { return a.Time.Compare(b.Time) })...)
	}
	return lines, err
}

func (s *logSource) console(bool) (lines []logLine, _ error) {
	entries, err := s.vm.Log(&s.cursor)
	for _, e := range entries {
		line := logLine{e.Time, cmp.Or(e.Process, "supervisor"), cmp.Or(e.Entry.Message, e.Text, e.Message)}
		if detail := cmp.Or(e.Entry.Error, e.Error); detail != "" {
			line.Text += ": " + detail
		}
		if line.Text == "console" {
			line.Stream, line.Text = "console", e.Entry.Line
		}
		if line.Text != "output" { // That is the command's.
			lines = append(lines, line)
		}
	}
	return lines, err
}

func (l logLine) print(asJSON bool) (err error) {
	columns := strings.Split(l.Text, "\t")
	for i := range columns {
		columns[i] = report.Escape(columns[i])
	}
	switch text := strings.Join(columns, "\t"); {
	case asJSON:
		err = report.JSON(l, "")
	case l.Stream == "stdout":
		_, err = fmt.Println(text)
	case l.Stream == "stderr":
		_, err = fmt.Fprintln(os.Stderr, text)
	default:
		_, err = fmt.Println(when(l.Time), report.Escape(l.Stream)+":", text)
	}
	return err
}
