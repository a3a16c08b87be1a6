package main

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/gdamore/tcell/v2"
	"github.com/rivo/tview"

	"quoll/cli/internal/dashboard"
)

const (
	refreshInterval = 2 * time.Second

	// detailLines is the height of the part that is about the selected VM.
	detailLines = 8

	keyHelp = "↑↓ select   a answer   d diff   e events   Enter attach   s stop   q quit"
)

// A screen is used only on the application's goroutine, but for refresh.
type screen struct {
	board *dashboard.Board
	quoll string // the path of the command

	app     *tview.Application
	table   *tview.Table
	details *tview.TextView
	footer  *tview.TextView

	rows  []dashboard.Row
	cells [][]string
	// selected is the name of a VM, so that the choice stays on it when others come and go.
	selected string

	// prompt, if set, takes the next key.
	prompt  func(key rune)
	refresh chan struct{}
}

func newScreen(board *dashboard.Board, quoll string) *screen {
	// The terminal's own colours suit a light background as well as a dark one.
	tview.Styles.PrimitiveBackgroundColor = tcell.ColorDefault
	tview.Styles.PrimaryTextColor = tcell.ColorDefault
	s := &screen{
		board:   board,
		quoll:   quoll,
		app:     tview.NewApplication(),
		table:   tview.NewTable().SetFixed(1, 0).SetSelectable(true, false),
		details: tview.NewTextView().SetWrap(false),
		footer:  tview.NewTextView().SetWrap(false).SetText("\n" + keyHelp),
		refresh: make(chan struct{}, 1),
	}
	s.table.SetSelectedStyle(tcell.StyleDefault.Reverse(true))
	s.table.SetSelectionChangedFunc(func(line, _ int) {
		if line >= 1 && line <= len(s.rows) {
			s.selected = s.rows[line-1].Name
			s.showDetails()
		}
	})
	layout := tview.NewFlex().SetDirection(tview.FlexRow).
		AddItem(s.table, 0, 1, true).
		AddItem(s.details, detailLines, 0, false).
		AddItem(s.footer, 2, 0, false)
	s.app.SetRoot(layout, true).SetInputCapture(s.takeKey)
	return s
}

func (s *screen) run() error {
	// Ctrl-C is a signal only while another command has the terminal, and is then meant for that one.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGQUIT)
	ending := make(chan os.Signal, 1)
	signal.Notify(ending, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		<-ending
		s.app.Stop()
	}()
	go s.follow()
	return s.app.Run()
}

// follow reads the board, which may have to wait for a VM, away from the goroutine that takes the user's keys.
func (s *screen) follow() {
	for {
		rows, err := s.board.Rows()
		s.app.QueueUpdate(func() {
			if err != nil && s.prompt == nil {
				s.say(err.Error())
			}
			if s.show(rows) || err != nil {
				s.app.ForceDraw()
			}
		})
		select {
		case <-time.After(refreshInterval):
		case <-s.refresh:
		}
	}
}

func (s *screen) refreshSoon() {
	select {
	case s.refresh <- struct{}{}:
	default:
	}
}

// show reports whether anything on the screen has changed.
func (s *screen) show(rows []dashboard.Row) bool {
	s.rows = rows
	cells := cellsOf(rows)
	hasChanged := !slices.EqualFunc(cells, s.cells, slices.Equal)
	if hasChanged {
		s.cells = cells
		s.fillTable()
	}
	return s.showDetails() || hasChanged
}

func (s *screen) fillTable() {
	s.table.Clear()
	for line, texts := range s.cells {
		for column, text := range texts {
			cell := tview.NewTableCell(tview.Escape(text) + " ").SetAlign(columns[column].align)
			if line == 0 {
				cell.SetSelectable(false).SetAttributes(tcell.AttrBold)
			} else if len(s.rows[line-1].Questions) > 0 {
				cell.SetAttributes(tcell.AttrBold)
			}
			s.table.SetCell(line, column, cell)
		}
	}
	// A table whose one line cannot be selected would look for another without end.
	s.table.SetSelectable(len(s.rows) > 0, false)
	line := slices.IndexFunc(s.rows, func(row dashboard.Row) bool { return row.Name == s.selected })
	s.table.Select(max(line, 0)+1, 0)
}

func (s *screen) selectedRow() (dashboard.Row, bool) {
	i := slices.IndexFunc(s.rows, func(row dashboard.Row) bool { return row.Name == s.selected })
	if i < 0 {
		return dashboard.Row{}, false
	}
	return s.rows[i], true
}

func (s *screen) showDetails() (hasChanged bool) {
	text := "\nThere is no VM. Start one with `quoll agent` or `quoll create`."
	if row, exists := s.selectedRow(); exists {
		text = detailsOf(row)
	}
	if text == s.details.GetText(false) {
		return false
	}
	s.details.SetText(text)
	return true
}

// say puts a message above the keys' help.
func (s *screen) say(message string) {
	s.footer.SetText(fmt.Sprintf("%s\n%s", oneLine(message), keyHelp))
}
