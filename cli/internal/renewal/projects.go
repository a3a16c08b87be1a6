package renewal

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
)

// surroundings are where a command runs.
type surroundings struct {
	home string
	// projects are what a guest may have written, and path is the PATH without any of that.
	projects hosttool.Projects
	path     []string
}

// newSurroundings fails if a guest may have written the home folder, from which every tool takes its settings.
func newSurroundings(state *store.Home, path string) (surroundings, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return surroundings{}, err
	}
	projects, err := findProjects(state)
	if err != nil {
		return surroundings{}, err
	}
	s := surroundings{home: home, projects: projects}
	if project := projects.Holding(home); project != "" {
		return s, fmt.Errorf("a VM can write %s, and so your home folder, where the command would run", project)
	}
	s.path = slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool {
		return !filepath.IsAbs(dir) || projects.Holding(dir) != ""
	})
	s.path = config.Union(s.path, "/usr/bin", "/bin") // An empty PATH would be the working directory.
	return s, nil
}

// findProjects lists what any VM can change, at once or through an apply, and what the state remembers of VMs that
// have gone.
func findProjects(state *store.Home) (hosttool.Projects, error) {
	vms, err := state.VMs()
	if err != nil {
		return nil, err
	}
	var shares []config.Share
	for _, v := range vms {
		// A VM may be going just now. Otherwise at least one of these can be read.
		stored, _ := v.Record()
		inForce, _ := v.RecordInForce()
		shares = slices.Concat(shares, stored.Settings.Shares, inForce.Settings.Shares)
	}
	for _, review := range state.Reviews() {
		shares = append(shares, review.Shares...)
	}
	for _, history := range state.Histories("") {
		if record, err := history.Record(); err == nil {
			shares = append(shares, record.Share)
		}
	}
	var projects hosttool.Projects
	for _, share := range shares {
		if share.Writable() || share.Holds() {
			projects = config.Union(projects, share.Host)
		}
	}
	return projects, nil
}

// check refuses a script that names anything in a project: a program, a file for an interpreter, or a folder to work
// in. It cannot know which word is which, so it takes every word for each.
func (s surroundings) check(script string) error {
	plain := strings.NewReplacer(`\`, "", `'`, "", `"`, "", "${HOME}", s.home, "$HOME", s.home, "~/", s.home+"/").
		Replace(script)
	for _, place := range s.placesIn(plain) {
		project := s.projects.Holding(place)
		//guard:no-program-in-a-project
		if project != "" {
			err := fmt.Errorf("the command names %s, and a VM may have written what is in %s", place, project)
			return hint.Wrap(err, "keep the command in a script outside your projects, such as in ~/bin")
		}
	}
	return nil
}

// placesIn returns the paths that a script with no quotes may stand for.
func (s surroundings) placesIn(script string) (places []string) {
	for _, project := range s.projects {
		// This finds a name that has a space.
		relative, isUnderHome := config.Within(s.home, project)
		hasSpace := strings.ContainsFunc(relative, unicode.IsSpace)
		if strings.Contains(script, project+"/") || isUnderHome && hasSpace && strings.Contains(script, relative) {
			places = append(places, project)
		}
	}
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(";|&()<>=:,`", r) }
	for word := range strings.FieldsFuncSeq(script, isSeparator) {
		place := filepath.Clean(word)
		if !filepath.IsAbs(word) {
			place = filepath.Join(s.home, word)
		}
		matches, _ := filepath.Glob(place) // A word need not be a pattern.
		places = append(append(places, place), matches...)
		for _, dir := range s.path {
			if program, err := exec.LookPath(filepath.Join(dir, word)); err == nil {
				places = append(places, program)
				break
			}
		}
	}
	return places
}
