// Package workspace is a scratch repository in which a jailed git reads and combines a guest's objects.
//
// That git can read the checkpoints' objects, and write only to the workspace. A guest may have taken it over, so
// callers check what it prints before they use that as a path or an argument outside the jail.
package workspace

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/hosttool"
	"quoll/internal/git"
)

// Workspace is a bare repository that lasts for one operation, and the jailed git that works in it.
type Workspace struct {
	git.Git

	// Format names the repository's hash function.
	Format string

	worker  boot.Worker
	program string
	dir     string

	// trees caches the tree of each commit.
	trees map[string]string
}

// Options say where a workspace is, and what its git may read.
type Options struct {
	// Dir is an empty directory for the workspace.
	Dir string
	// Objects is the checkpoints' directory of objects.
	Objects string
	// Project is the user's directory, from which no git is run.
	Project string
	Format  string
}

// New makes a workspace. The caller removes its directory.
func New(ctx context.Context, worker boot.Worker, options Options) (*Workspace, error) {
	program, err := findGit(ctx, options.Project)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(options.Dir)
	if err != nil {
		return nil, err
	}
	objects, err := filepath.EvalSymlinks(options.Objects)
	if err != nil {
		return nil, err
	}
	w := &Workspace{Format: options.Format, worker: worker, program: program, dir: dir, trees: map[string]string{}}
	w.Git = w.GitReading(ctx, objects)
	if err := w.initialize(); err != nil {
		return nil, err
	}
	return w, nil
}

// findGit prefers the system's git on Linux. The one in PATH may be a script, or have its libraries where the jail
// has none.
func findGit(ctx context.Context, project string) (string, error) {
	const systemGit = "/usr/bin/git"
	program, err := hosttool.FindGit(hosttool.Projects{project})
	if err != nil || program == systemGit || runtime.GOOS != "linux" {
		return program, err
	}
	if hostrepo.CheckVersion(git.Local(ctx, systemGit, "/", []string{})) == nil {
		return systemGit, nil
	}
	return program, nil
}

const configTemplate = `[core]
	repositoryformatversion = 1
	bare = true
[extensions]
	objectformat = %s
`

// initialize writes what `git init --bare` would, without starting a jail for it.
func (w *Workspace) initialize() error {
	for _, dir := range []string{"objects/pack", "refs"} {
		if err := os.MkdirAll(w.Path(dir), 0o700); err != nil {
			return err
		}
	}
	if err := os.WriteFile(w.Path("HEAD"), []byte("ref: refs/heads/none\n"), 0o600); err != nil {
		return err
	}
	return os.WriteFile(w.Path("config"), fmt.Appendf(nil, configTemplate, w.Format), 0o600)
}

// GitReading returns a jailed git that works in the workspace, and can read just these other directories of objects.
func (w *Workspace) GitReading(ctx context.Context, objects ...string) git.Git {
	return w.worker.Git(ctx, w.program, w.dir, objects...)
}

// Path returns the path of a file in the workspace.
func (w *Workspace) Path(name string) string { return filepath.Join(w.dir, name) }

// SetShallow tells git of the commits whose parents are missing.
func (w *Workspace) SetShallow(commits []string) error {
	if len(commits) == 0 {
		return nil
	}
	return os.WriteFile(w.Path("shallow"), []byte(strings.Join(commits, "\n")+"\n"), 0o600)
}

// CopyBlob writes the contents of a blob to out.
func (w *Workspace) CopyBlob(out io.Writer, id string) error {
	return w.Git(git.Command{Args: []string{"cat-file", "blob", id}, Stdout: out})
}

// TreeOf returns a commit's tree, or the empty tree if commit is empty.
func (w *Workspace) TreeOf(commit string) (string, error) {
	if commit == "" {
		return git.EmptyTree(w.Format), nil
	}
	if tree := w.trees[commit]; tree != "" {
		return tree, nil
	}
	tree, err := w.Line("rev-parse", "--verify", commit+"^{tree}")
	if err != nil {
		return "", err
	}
	w.trees[commit] = tree
	return tree, nil
}

// Pick compares tree with source, and returns tree with only the chosen changes made to it.
func (w *Workspace) Pick(tree, source string, choose func(git.Change) bool) (string, error) {
	changes, err := w.Changes(tree, source)
	if err != nil {
		return "", err
	}
	edits := git.Entries{}
	for _, change := range changes {
		if choose(change) {
			edits[change.Path] = change.New
		}
	}
	if len(edits) == len(changes) {
		return source, nil
	}
	return w.Edit(tree, edits)
}

// CountFiles counts the files that differ between two trees. One that was only renamed counts once, as in a diff.
func (w *Workspace) CountFiles(from, to string) (int, error) {
	if from == to {
		return 0, nil
	}
	names, err := w.Fields("diff-tree", "-r", "-z", "--name-only", "--find-renames=100%", from, to)
	return len(names), err
}
