package clone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/internal/git"
	"quoll/internal/readfile"
)

// The oldest git that can merge with no working tree.
const oldestMajor, oldestMinor = 2, 38

// ErrNoRepository means that a directory is in no repository that could be cloned.
var ErrNoRepository = errors.New("is not in a git repository")

// Find returns the top of the repository that a directory is in. One whose top is the home directory does not count.
func Find(dir string) (string, error) {
	home, _ := filepath.EvalSymlinks(os.Getenv("HOME")) // Then only the root is refused.
	for top := dir; ; top = filepath.Dir(top) {
		if _, holdsHome := config.Within(top, home); holdsHome || top == "/" {
			return "", fmt.Errorf("%s %w, other than one that holds your home directory", dir, ErrNoRepository)
		}
		if _, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			return top, nil
		}
	}
}

// Check returns why a directory cannot be cloned, if it cannot.
func Check(ctx context.Context, dir string) error {
	top, err := Find(dir)
	if err != nil {
		return fmt.Errorf("%w\nhint: share it as review instead of clone", err)
	} else if top != dir {
		return fmt.Errorf("%s is only a part of a repository\nhint: share %s as the clone", dir, top)
	}
	r, err := openRepository(ctx, top, "")
	if err != nil {
		return err
	}
	return checkVersion(r.Git)
}

func checkVersion(g git.Git) error {
	said, err := g.Line("version")
	if err != nil {
		return err
	}
	var major, minor int
	_, _ = fmt.Sscanf(said, "git version %d.%d", &major, &minor) // Then it is too old.
	if major < oldestMajor || major == oldestMajor && minor < oldestMinor {
		return fmt.Errorf("clone mode needs git %d.%d or later on this machine, which has %s", oldestMajor, oldestMinor, said)
	}
	return nil
}

// Ignores reports whether the repository at top ignores a directory in it, which a clone would then lack.
func Ignores(ctx context.Context, top, dir string) bool {
	r, err := openRepository(ctx, top, "")
	return err == nil && dir != top && r.With("GIT_LITERAL_PATHSPECS=0").Run("check-ignore", "--quiet", "--", dir) == nil
}

// A repository is one of the user's. Its git runs outside any jail, with the user's settings, but runs no hook,
// no monitor and no program that is in the project.
type repository struct {
	git.Checkout
	// path is relative to the clone's top.
	path   string
	config []setting

	// programs are the files in the project that the user's filters would run. Those filters are off.
	programs []string
	// unfiltered is its git with every filter off.
	unfiltered git.Git
}

type setting struct{ key, value string }

func openRepository(ctx context.Context, project, path string) (*repository, error) {
	dir, projects := filepath.Join(project, path), hosttool.Projects{project}
	program, err := boot.FindGit(projects)
	if err != nil {
		return nil, err
	}
	g := git.Local(ctx, program, dir, environment(projects),
		"-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false", "-c", "core.safecrlf=false",
		"-c", "submodule.recurse=false", "-c", "protocol.allow=never")
	r := &repository{path: path}
	if r.Checkout, err = git.Open(g, dir); err != nil {
		return nil, fmt.Errorf("cannot open the repository in %s: %w", dir, err)
	}
	records, err := g.Fields("config", "--null", "--list")
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		key, value, hasValue := strings.Cut(record, "\n")
		if !hasValue {
			value = "true"
		}
		r.config = append(r.config, setting{key, value})
	}
	if !r.belongsTo(dir) {
		return nil, fmt.Errorf("%s/.git names a repository that does not name it back\nhint: if it is a worktree, run `git worktree repair`", dir)
	}
	r.switchOff(g, projects)
	return r, nil
}

// environment leaves out the variables that would point git to another repository.
func environment(projects hosttool.Projects) []string {
	kept := []string{"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"}
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "GIT_") && !slices.Contains(kept, name)
	})
	return append(env, "PATH="+strings.Join(projects.Path(), ":"), "GIT_LITERAL_PATHSPECS=1", "GIT_NO_REPLACE_OBJECTS=1",
		"GIT_OPTIONAL_LOCKS=0", "GIT_TERMINAL_PROMPT=0", "GIT_NO_LAZY_FETCH=1", "PYTHONSAFEPATH=1")
}

// belongsTo reports whether the repository is dir's own. A .git may have come with a download, and name any other of the user's.
func (r *repository) belongsTo(dir string) bool {
	dotGit := filepath.Join(dir, ".git")
	switch _, inside := config.Within(dir, r.GitDir); {
	case r.Top != dir:
		return false
	case !sameFile(r.GitDir, r.CommonDir):
		text, _ := readfile.Regular(filepath.Join(r.GitDir, "gitdir"), readfile.MaxSystem) // Then it names nothing.
		named := strings.TrimSpace(string(text))
		if !filepath.IsAbs(named) {
			named = filepath.Join(r.GitDir, named)
		}
		return sameFile(filepath.Dir(r.GitDir), filepath.Join(r.CommonDir, "worktrees")) && sameFile(named, dotGit)
	case inside:
		return true
	}
	return r.get("core.worktree") != "" // Git has followed it to the top, which is dir.
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// get returns a setting's last value. Its section and its name must be in lower case.
func (r *repository) get(key string) string {
	for _, s := range slices.Backward(r.config) {
		if s.key == key {
			return s.value
		}
	}
	return ""
}

func (r *repository) isOn(key string) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(r.get(key)))
}

// parts splits a key. Only its subsection may hold dots.
func (s setting) parts() (section, subsection, name string) {
	section, rest, _ := strings.Cut(s.key, ".")
	if i := strings.LastIndex(rest, "."); i >= 0 {
		return section, rest[:i], rest[i+1:]
	}
	return section, "", rest
}

// switchOff gives the repository a git that runs nothing which a guest may have written.
func (r *repository) switchOff(g git.Git, projects hosttool.Projects) {
	// A guest's .lfsconfig, or its pointer to a missing object, must not make Git LFS contact anyone.
	off := []setting{{"lfs.url", "file:///nowhere"}, {"lfs.skipdownloaderrors", "true"}}
	var allFilters []setting
	for _, s := range r.config {
		section, driver, name := s.parts()
		if section == "hook" && driver != "" {
			off = append(off, setting{"hook." + driver + ".enabled", "false"})
		}
		if section != "filter" || name == "required" {
			continue
		}
		prefix := "filter." + driver + "."
		disabled := []setting{{prefix + "clean", ""}, {prefix + "smudge", ""}, {prefix + "process", ""}, {prefix + "required", "false"}}
		allFilters = append(allFilters, disabled...)
		if programs := r.programsIn(s.value, projects); len(programs) > 0 {
			r.programs, off = append(r.programs, programs...), append(off, disabled...)
		}
	}
	r.Git, r.unfiltered = g.With(configVariables(off)...), g.With(configVariables(slices.Concat(off, allFilters))...)
}

func configVariables(settings []setting) []string {
	env := []string{fmt.Sprint("GIT_CONFIG_COUNT=", len(settings))}
	for i, s := range settings {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, s.key), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, s.value))
	}
	return env
}

// programsIn returns the files in the project that a command line names.
func (r *repository) programsIn(command string, projects hosttool.Projects) (found []string) {
	words := strings.FieldsFunc(command, func(c rune) bool { return strings.ContainsRune(" \t\n\"'`;|&()<>=", c) })
	for i, word := range words {
		candidates := []string{filepath.Join(r.Top, word)} // An absolute one may follow a $(...) that gives the top.
		if filepath.IsAbs(word) {
			candidates = append(candidates, word)
		} else if program, err := exec.LookPath(word); err == nil && i == 0 && filepath.IsAbs(program) {
			candidates = append(candidates, program)
		}
		for _, path := range candidates {
			info, err := os.Stat(path)
			_, inGitDir := config.Within(r.CommonDir, path)
			if (err == nil && !info.IsDir() || strings.HasPrefix(word, "./")) && !inGitDir && projects.Holding(path) != "" {
				found = append(found, path)
			}
		}
	}
	return found
}

// identity returns who the user commits as.
func (r *repository) identity() string {
	plain := strings.NewReplacer("<", "", ">", "", "\n", " ").Replace
	return fmt.Sprintf("%s <%s>", plain(cmp.Or(r.get("user.name"), config.NoAuthor.Name)), plain(cmp.Or(r.get("user.email"), config.NoAuthor.Email)))
}

func (r *repository) isPartial() bool {
	return r.get("extensions.partialclone") != "" || slices.ContainsFunc(r.config, func(s setting) bool {
		section, _, name := s.parts()
		return section == "remote" && name == "promisor"
	})
}

// lfsPath returns where the repository keeps a Git LFS object.
func (r *repository) lfsPath(oid string) string {
	storage := cmp.Or(r.get("lfs.storage"), "lfs")
	if !filepath.IsAbs(storage) {
		storage = filepath.Join(r.CommonDir, storage)
	}
	return filepath.Join(storage, strings.TrimPrefix(git.LFSPath(oid), "lfs/"))
}

// writingTo returns a checkout whose new objects go to another directory, and so leave the user's repository as it is.
func (r *repository) writingTo(objects string) git.Checkout {
	checkout := r.Checkout
	checkout.Git = r.With("GIT_OBJECT_DIRECTORY="+objects, "GIT_ALTERNATE_OBJECT_DIRECTORIES="+git.Quote(filepath.Join(r.CommonDir, "objects")))
	return checkout
}
