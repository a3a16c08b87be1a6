package history

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"quoll/cli/internal/report"
	"quoll/schemas/fsdjob"
)

// maxListed bounds the lines of each kind.
const maxListed = 40

// sayPlan lists the steps and counts them.
func sayPlan(steps []fsdjob.Change) {
	saySteps(steps)
	counts := map[string]int{}
	for _, step := range steps {
		counts[verb(step)]++
	}
	var parts []string
	for _, kind := range verbs {
		if counts[kind] > 0 {
			parts = append(parts, fmt.Sprintf("%d to %s", counts[kind], kind))
		}
	}
	if len(parts) > 0 {
		report.Plain(strings.Join(parts, ", "))
	}
}

// What an undo does with a path, in the order in which that is shown.
const (
	restore = "restore"
	revert  = "revert"
	remove  = "remove"
	leave   = "leave"
)

var verbs = []string{restore, revert, remove, leave}

func verb(step fsdjob.Change) string {
	switch {
	case step.Problem != "":
		return leave
	case step.Before.Mode == 0:
		return restore
	case step.After.Mode == 0:
		return remove
	default:
		return revert
	}
}

// saySteps gives one line to a folder that comes back or goes with all that is in it.
func saySteps(steps []fsdjob.Change) {
	for _, kind := range verbs {
		var lines []string
		folders := map[string]bool{}
		for _, step := range steps {
			if verb(step) != kind || isUnderAny(step.Path, folders) {
				continue
			}
			isFolder := slices.ContainsFunc([]uint32{step.Before.Mode, step.After.Mode}, func(mode uint32) bool {
				return mode&syscall.S_IFMT == syscall.S_IFDIR
			})
			if isFolder && (kind == restore || kind == remove) {
				folders[step.Path] = true
			}
			lines = append(lines, line(step, isFolder))
		}
		if len(lines) > maxListed {
			lines = append(lines[:maxListed], fmt.Sprintf("%-8s %d more", kind, len(lines)-maxListed))
		}
		if len(lines) > 0 {
			report.Plain(strings.Join(lines, "\n"))
		}
	}
}

func isUnderAny(path string, folders map[string]bool) bool {
	for i, c := range path {
		if c == '/' && folders[path[:i]] {
			return true
		}
	}
	return false
}

func line(step fsdjob.Change, isFolder bool) string {
	text := fmt.Sprintf("%-8s %s", verb(step), step.Path)
	if isFolder {
		text += "/"
	}
	if step.Problem != "" {
		text += ": " + step.Problem
	} else if step.Merged {
		text += " (to your own later version)"
	}
	return report.Escape(text)
}
