package filefilter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/internal/hint"
	"quoll/internal/policy/paths"
)

// Exceptions are the files that need care when an agent's directory is shared live or in review, and not as a clone.
// Each is a path relative to that directory.
type Exceptions struct {
	// Withheld are the untracked files that commonly hold keys.
	Withheld []string
	// Tracked are the private directories and files in which git tracks something.
	Tracked []string
	// Hidden are the tracked files that --hide matches.
	Hidden []string
}

// maxWithheld bounds the files that fsd hides one by one.
const maxWithheld = 1000

// FindExceptions searches a share, which need not be in a repository.
func FindExceptions(ctx context.Context, share config.Share, settings config.Spec) (Exceptions, error) {
	filter, filterErr := New(share.Globs(settings.Hide), share.Globs(settings.Include))
	private, privateErr := paths.ParseGlobs(share.Globs(settings.Private)...)
	if err := errors.Join(filterErr, privateErr); err != nil {
		return Exceptions{}, err
	}
	s := search{top: share.Host, filter: filter, private: private, tracked: map[string]bool{}}
	// The walk passes over what it cannot read, since the guest cannot read that either.
	err := filepath.WalkDir(share.Host, func(file string, entry fs.DirEntry, _ error) error {
		if entry == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		return s.visit(ctx, file, entry)
	})
	for name := range s.tracked {
		s.classifyTracked(name)
	}
	slices.Sort(s.found.Hidden)
	slices.Sort(s.found.Tracked)
	return s.found, err
}

// search is the state of one walk through a share.
type search struct {
	top     string
	filter  Filter
	private paths.Globs

	// tracked has the files of every repository that the walk has entered.
	tracked map[string]bool
	found   Exceptions
}

func (s *search) visit(ctx context.Context, file string, entry fs.DirEntry) error {
	name, _ := config.Within(s.top, file)
	if entry.IsDir() {
		isPrivate := name != "." && s.private.Cover(strings.Split(name, "/"))
		if entry.Name() == ".git" || isPrivate || isVirtualEnv(file) {
			return fs.SkipDir
		}
		s.visitRepository(ctx, file, name)
	} else if !s.tracked[name] && s.filter.Withholds(name) {
		s.found.Withheld = append(s.found.Withheld, name)
	}
	if len(s.found.Withheld) > maxWithheld {
		err := fmt.Errorf("%s has over %d untracked files that commonly hold keys, such as %s",
			s.top, maxWithheld, report.Escape(name))
		return hint.Wrap(err, "leave them out with --hide GLOB, or bring them in with --include GLOB")
	}
	return nil
}

// holdsToken matches a setting that has a user in a web address, or that is a header or a password.
var holdsToken = regexp.MustCompile(`(?i)https?://[^/\s]+@|\.(extraheader|\w*(pass|password|token))\n`)

// visitRepository notes the tracked files, if dir is the top of a repository that git can read.
// It withholds the repository's config if that has a password or a token.
func (s *search) visitRepository(ctx context.Context, dir, name string) {
	dotGit, err := os.Lstat(filepath.Join(dir, ".git"))
	if err != nil {
		return
	}
	repo, err := hostrepo.Open(ctx, dir, "")
	if err != nil {
		return
	}
	files, _ := repo.Fields("ls-files", "-z") // If this fails, no file counts as tracked.
	for _, file := range files {
		s.tracked[path.Join(name, file)] = true
	}
	settings, _ := repo.Fields("config", "--local", "--no-includes", "--null", "--list") // Open has just read it.
	configFile := path.Join(name, ".git/config")
	if dotGit.IsDir() && slices.ContainsFunc(settings, holdsToken.MatchString) && !s.filter.Includes(configFile) {
		s.found.Withheld = append(s.found.Withheld, configFile)
	}
}

// classifyTracked notes a tracked file that is hidden, or the highest private path above one.
func (s *search) classifyTracked(name string) {
	if s.filter.Hides(name) {
		s.found.Hidden = append(s.found.Hidden, name)
		return
	}
	names := strings.Split(name, "/")
	if !s.private.Cover(names) {
		return
	}
	depth := 1
	for !s.private.Cover(names[:depth]) {
		depth++
	}
	s.found.Tracked = config.Union(s.found.Tracked, path.Join(names[:depth]...))
}

// isVirtualEnv reports whether a directory holds Python packages, whose certificates are no keys and are needed.
func isVirtualEnv(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, "pyvenv.cfg"))
	return err == nil
}
