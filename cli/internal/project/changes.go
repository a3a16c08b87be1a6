package project

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"quoll/cli/internal/report"
	"quoll/policies/paths"
)

// maxSurveyed bounds the time that a survey takes.
const maxSurveyed = 200_000

// A Survey is a folder's files at one time, or nil if they are too many. Asking git instead would run what the guest has set up.
type Survey map[string]fileState

type fileState struct {
	size, modified int64
	mode           fs.FileMode
}

// Take leaves out git's own files, and what the globs cover.
func Take(folder string, globs []string) Survey {
	skipped, _ := paths.ParseGlobs(append([]string{".git"}, globs...)...) // The VM's settings have been checked.
	survey, seen := Survey{}, 0
	_ = fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, _ error) error { // What we cannot read, nor can the guest.
		if seen++; seen > maxSurveyed {
			survey = nil
			return fs.SkipAll
		} else if entry == nil || path == "." {
			return nil
		}
		switch skip := skipped.Cover(strings.Split(path, "/")); {
		case skip && entry.IsDir():
			return fs.SkipDir
		case !skip && !entry.IsDir():
			if info, err := entry.Info(); err == nil {
				survey[path] = fileState{info.Size(), info.ModTime().UnixNano(), info.Mode()}
			}
		}
		return nil
	})
	return survey
}

// Since has a line for each file that differs, as the summary of a review has.
func (s Survey) Since(before Survey) (lines []string) {
	all := maps.Clone(before)
	maps.Copy(all, s)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		old, had := before[path]
		verb := "modified"
		switch now, has := s[path]; {
		case !had:
			verb = "added"
		case !has:
			verb = "deleted"
		case now == old:
			continue
		}
		lines = append(lines, fmt.Sprintf("%-8s %s", verb, report.Escape(path)))
	}
	return lines
}
