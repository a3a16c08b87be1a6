package clone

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
	"sync"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/internal/policy/paths"
	"quoll/internal/tomlfile"
	"quoll/policies"
)

// untrackedLists are those of policies/untracked.toml.
type untrackedLists struct{ keys, samples, instructions paths.Globs }

var builtInLists = sync.OnceValues(func() (lists untrackedLists, _ error) {
	var file struct {
		Version      int      `toml:"version"`
		Keys         []string `toml:"keys"`
		Samples      []string `toml:"samples"`
		Instructions []string `toml:"instructions"`
	}
	_, err := tomlfile.Decode("policies/untracked.toml", policies.Untracked, &file)
	keys, keysErr := paths.ParseGlobs(file.Keys...)
	samples, samplesErr := paths.ParseGlobs(file.Samples...)
	instructions, instructionsErr := paths.ParseGlobs(file.Instructions...)
	return untrackedLists{keys, samples, instructions}, errors.Join(err, keysErr, samplesErr, instructionsErr)
})

// A chooser decides which untracked files a guest gets.
type chooser struct {
	untrackedLists
	hide, include paths.Globs
}

func newChooser(hide, include []string) (chooser, error) {
	lists, err := builtInLists()
	hideGlobs, hideErr := paths.ParseGlobs(hide...)
	includeGlobs, includeErr := paths.ParseGlobs(include...)
	return chooser{lists, hideGlobs, includeGlobs}, errors.Join(err, hideErr, includeErr)
}

func (c chooser) hides(name string) bool { return c.hide.Cover(strings.Split(name, "/")) }

func (c chooser) includes(name string) bool { return c.include.Cover(strings.Split(name, "/")) }

// withholds reports whether an untracked file stays out only because it commonly holds keys.
func (c chooser) withholds(name string) bool {
	names := strings.Split(name, "/")
	return c.keys.Match(names) && !c.samples.Match(names) && !c.includes(name) && !c.hides(name)
}

// takes reports whether an untracked file goes into a clone.
func (c chooser) takes(name string, ignored bool) bool {
	switch {
	case c.hides(name) || c.withholds(name):
		return false
	case ignored:
		return c.includes(name) || c.instructions.Match(strings.Split(name, "/"))
	}
	return true
}

// Exceptions are what an agent's folder needs when it is shared live or in review. Each is a path from the folder.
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

// FindExceptions searches a folder, which need not be in a repository.
func FindExceptions(ctx context.Context, share config.Share, s config.Spec) (found Exceptions, _ error) {
	choose, err := newChooser(share.Globs(s.Hide), share.Globs(s.Include))
	private, privateErr := paths.ParseGlobs(share.Globs(s.Private)...)
	if err := errors.Join(err, privateErr); err != nil {
		return found, err
	}
	tracked := map[string]bool{}
	err = filepath.WalkDir(share.Host, func(file string, entry fs.DirEntry, _ error) error { // What we cannot read, nor can the guest.
		name, _ := config.Within(share.Host, file)
		switch {
		case entry == nil || ctx.Err() != nil:
			return ctx.Err()
		case entry.IsDir() && (entry.Name() == ".git" || name != "." && private.Cover(strings.Split(name, "/")) || isVirtualEnv(file)):
			return fs.SkipDir
		case entry.IsDir():
			files, hasToken := readRepository(ctx, file)
			for _, inner := range files {
				tracked[path.Join(name, inner)] = true
			}
			if config := path.Join(name, ".git/config"); hasToken && !choose.includes(config) {
				found.Withheld = append(found.Withheld, config)
			}
		case !tracked[name] && choose.withholds(name):
			found.Withheld = append(found.Withheld, name)
		}
		if len(found.Withheld) > maxWithheld {
			return fmt.Errorf("%s has over %d untracked files that commonly hold keys, such as %s\nhint: leave them out with --hide GLOB, or bring them in with --include GLOB",
				share.Host, maxWithheld, report.Escape(name))
		}
		return nil
	})
	for name := range tracked {
		names := strings.Split(name, "/")
		if choose.hides(name) {
			found.Hidden = append(found.Hidden, name)
		} else if private.Cover(names) {
			depth := 1
			for !private.Cover(names[:depth]) {
				depth++
			}
			found.Tracked = config.Union(found.Tracked, path.Join(names[:depth]...))
		}
	}
	slices.Sort(found.Hidden)
	slices.Sort(found.Tracked)
	return found, err
}

// isVirtualEnv reports whether a directory holds Python packages, whose certificates are no keys and are needed.
func isVirtualEnv(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, "pyvenv.cfg"))
	return err == nil
}

// readRepository returns the files that git tracks, if a directory is the top of a repository that git can read,
// and whether the config in its .git has a password or a token.
func readRepository(ctx context.Context, dir string) (tracked []string, hasToken bool) {
	info, err := os.Lstat(filepath.Join(dir, ".git"))
	if err != nil {
		return nil, false
	}
	r, err := openRepository(ctx, dir, "")
	if err != nil {
		return nil, false
	}
	tracked, _ = r.Fields("ls-files", "-z")                                      // Then none counts as tracked.
	own, _ := r.Fields("config", "--local", "--no-includes", "--null", "--list") // Git has just read it.
	return tracked, info.IsDir() && slices.ContainsFunc(own, holdsToken.MatchString)
}

// holdsToken matches a setting that has a user in a web address, or that is a header or a password.
var holdsToken = regexp.MustCompile(`(?i)https?://[^/\s]+@|\.(extraheader|\w*(pass|password|token))\n`)
