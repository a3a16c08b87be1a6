package hostrepo

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
)

// disableProjectPrograms gives the repository a git that runs nothing which a guest may have written.
func (r *Repository) disableProjectPrograms(projects hosttool.Projects) {
	// A guest's .lfsconfig, or its pointer to a missing object, must not make Git LFS contact anyone.
	overrides := []setting{{"lfs.url", "file:///nowhere"}, {"lfs.skipdownloaderrors", "true"}}
	var allFiltersOff []setting
	for _, s := range r.settings {
		section, driver, name := s.parts()
		if section == "hook" && driver != "" {
			overrides = append(overrides, setting{"hook." + driver + ".enabled", "false"})
		}
		if section != "filter" || name == "required" {
			continue
		}
		allFiltersOff = append(allFiltersOff, filterOff(driver)...)
		programs := r.programsIn(s.value, projects)
		//guard:filters-in-the-project
		if len(programs) > 0 {
			r.FilterPrograms = append(r.FilterPrograms, programs...)
			overrides = append(overrides, filterOff(driver)...)
		}
	}
	r.Unfiltered = r.With(configVariables(slices.Concat(overrides, allFiltersOff))...)
	r.Git = r.With(configVariables(overrides)...)
}

// filterOff returns the settings that switch a filter driver off.
func filterOff(driver string) []setting {
	prefix := "filter." + driver + "."
	return []setting{
		{prefix + "clean", ""},
		{prefix + "smudge", ""},
		{prefix + "process", ""},
		{prefix + "required", "false"},
	}
}

// configVariables returns the environment that gives git some settings.
func configVariables(settings []setting) []string {
	env := []string{fmt.Sprint("GIT_CONFIG_COUNT=", len(settings))}
	for i, s := range settings {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, s.key))
		env = append(env, fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, s.value))
	}
	return env
}

// programsIn returns the files in the project that a shell command names.
func (r *Repository) programsIn(command string, projects hosttool.Projects) []string {
	var found []string
	words := strings.FieldsFunc(command, func(c rune) bool { return strings.ContainsRune(" \t\n\"'`;|&()<>=", c) })
	for i, word := range words {
		// Even an absolute path may be relative to the top, if it follows a $(...) that prints the top.
		candidates := []string{filepath.Join(r.Top, word)}
		if filepath.IsAbs(word) {
			candidates = append(candidates, word)
		} else if program, err := exec.LookPath(word); err == nil && i == 0 && filepath.IsAbs(program) {
			candidates = append(candidates, program)
		}
		for _, path := range candidates {
			info, err := os.Stat(path)
			mayBeProgram := (err == nil && !info.IsDir()) || strings.HasPrefix(word, "./")
			_, inGitDir := config.Within(r.CommonDir, path)
			if mayBeProgram && !inGitDir && projects.Holding(path) != "" {
				found = append(found, path)
			}
		}
	}
	return found
}
