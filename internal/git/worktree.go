package git

import (
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/internal/readfile"
)

// Checkout is a working tree, and a Git that runs at its top.
type Checkout struct {
	Git

	// GitDir is the working tree's own git directory. CommonDir is the one that all of a repository's worktrees share.
	Top, GitDir, CommonDir string

	// Format names the repository's hash function.
	Format string
}

// Open returns the checkout that g runs in. dir is g's working directory.
func Open(g Git, dir string) (Checkout, error) {
	output, err := g.Line("rev-parse",
		"--show-toplevel", "--absolute-git-dir", "--git-common-dir", "--show-object-format")
	if err != nil {
		return Checkout{}, err
	}
	lines := strings.Split(output, "\n")
	if len(lines) != 4 {
		return Checkout{}, errors.New("the repository's path has a line break in it")
	}
	c := Checkout{Git: g, Top: lines[0], GitDir: lines[1], CommonDir: lines[2], Format: lines[3]}
	if !filepath.IsAbs(c.CommonDir) {
		c.CommonDir = filepath.Join(dir, c.CommonDir)
	}
	return c, nil
}

// InProgressFiles are the files by which git knows of a merge, a rebase or the like that has stopped halfway.
var InProgressFiles = []string{
	"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "sequencer",
}

// InProgress reports whether a merge, a rebase or the like has stopped halfway.
func (c Checkout) InProgress() bool {
	return slices.ContainsFunc(InProgressFiles, func(name string) bool {
		_, err := os.Lstat(filepath.Join(c.GitDir, name))
		return err == nil
	})
}

// CopyIndex returns a Git that uses a copy of the index. The copy keeps the modification time, by which git tells
// whether it can trust each entry's cached status.
func (c Checkout) CopyIndex(to string) (Git, error) {
	g, err := c.EmptyIndex(to)
	if err != nil {
		return nil, err
	}
	index, err := readfile.OpenRegular(filepath.Join(c.GitDir, "index"))
	if errors.Is(err, os.ErrNotExist) {
		return g, nil
	}
	if err != nil {
		return nil, err
	}
	defer index.Close()
	info, err := index.Stat()
	if err != nil {
		return nil, err
	}
	duplicate, err := os.Create(to)
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(duplicate, index)
	if err := errors.Join(err, duplicate.Close()); err != nil {
		return nil, err
	}
	return g, os.Chtimes(to, time.Time{}, info.ModTime())
}

// EmptyIndex returns a Git that uses a new index at that path.
func (c Checkout) EmptyIndex(at string) (Git, error) {
	return c.With("GIT_INDEX_FILE=" + at), errors.Join(os.RemoveAll(at), os.RemoveAll(at+".lock"))
}

// IndexTree returns the tree of g's index. While that has conflicts it returns head's tree, and true.
func (c Checkout) IndexTree(g Git, head string) (tree string, conflicts bool, _ error) {
	tree, err := g.Line("write-tree", "--missing-ok")
	if err == nil {
		return tree, false, nil
	}
	unmerged, _ := g.Line("ls-files", "--unmerged") // If this fails too, the first error says what is wrong.
	if unmerged == "" {
		return "", false, err
	}
	if head == "" {
		return EmptyTree(c.Format), true, nil
	}
	tree, err = g.Line("rev-parse", head+"^{tree}")
	return tree, true, err
}

// Untracked returns the files that g's index lacks and git does not ignore, and separately any nested repositories.
func (g Git) Untracked(under ...string) (files, repositories []string, _ error) {
	all, err := g.Fields(append([]string{"ls-files", "-z", "--others", "--exclude-standard", "--"}, under...)...)
	for _, name := range all {
		if dir, isRepository := strings.CutSuffix(name, "/"); isRepository {
			repositories = append(repositories, dir)
		} else {
			files = append(files, name)
		}
	}
	return files, repositories, err
}

// WorkTree brings g's index, which must be a copy, up to the working tree, adds more files, and returns its tree.
// A submodule stays as it is staged.
func (g Git) WorkTree(more []string) (string, error) {
	records, err := g.Fields("diff-files", "-z", "--name-status", "--no-renames", "--ignore-submodules=all")
	if err != nil {
		return "", err
	}
	var deleted, changed []string
	for pair := range slices.Chunk(records, 2) {
		if pair[0] == "D" {
			deleted = append(deleted, pair[1])
		} else {
			changed = append(changed, pair[1])
		}
	}
	if err := g.updateIndex(deleted, "--force-remove"); err != nil {
		return "", err
	}
	if err := g.updateIndex(append(changed, more...), "--add", "--remove", "--replace"); err != nil {
		return "", err
	}
	return g.Line("write-tree", "--missing-ok")
}

func (g Git) updateIndex(paths []string, options ...string) error {
	if len(paths) == 0 {
		return nil
	}
	_, err := g.Pipe(Join(paths), slices.Concat([]string{"update-index", "-z"}, options, []string{"--stdin"})...)
	return err
}

// Hash returns what `git add` would stage for some files, if the index had the known entries. It reads no other file.
func (c Checkout) Hash(scratchIndex string, files []string, known Entries) (Entries, error) {
	if len(files) == 0 {
		return Entries{}, nil
	}
	g, err := c.EmptyIndex(scratchIndex)
	if err != nil {
		return nil, err
	}
	seeds := Entries{}
	for _, name := range files {
		if known[name].IsFile() {
			seeds[name] = known[name]
		}
	}
	if err := g.SetIndex(seeds, EmptyTree(c.Format)); err != nil {
		return nil, err
	}
	if err := g.updateIndex(files, "--add", "--remove", "--replace"); err != nil {
		return nil, err
	}
	records, err := g.Fields("ls-files", "-z", "--stage")
	return parseEntries(records, 1), err
}

// BlockingParent returns the first of a path's parents that exists and is no directory, or "".
func (c Checkout) BlockingParent(name string) string {
	for i, r := range name {
		if r != '/' {
			continue
		}
		info, err := os.Lstat(filepath.Join(c.Top, name[:i]))
		if err != nil {
			break
		}
		//guard:links-on-an-apply-way
		if !info.IsDir() {
			return name[:i]
		}
	}
	return ""
}

// HasFile reports whether the working tree has a file or a link at that path, with no link on the way.
func (c Checkout) HasFile(name string) bool {
	info, err := os.Lstat(filepath.Join(c.Top, name))
	if err != nil {
		return false
	}
	isFileOrLink := info.Mode().IsRegular() || info.Mode()&os.ModeSymlink != 0
	return isFileOrLink && c.BlockingParent(name) == ""
}

// Submodules returns the paths of a tree's submodules that are checked out. The tree must be the index's.
func (c Checkout) Submodules(tree string) ([]string, error) {
	if !c.HasFile(".gitmodules") {
		return nil, nil
	}
	entries, err := c.List(tree)
	var found []string
	for _, name := range entries.Paths() {
		if entries[name].Mode != ModeSubmodule || c.BlockingParent(path.Join(name, ".git")) != "" {
			continue
		}
		if _, err := os.Lstat(filepath.Join(c.Top, name, ".git")); err == nil {
			found = append(found, name)
		}
	}
	return found, err
}

// MakeSubmoduleDirs gives each submodule among some entries its directory, without which git takes it for deleted.
func (c Checkout) MakeSubmoduleDirs(entries Entries) {
	for name, entry := range entries {
		if entry.Mode == ModeSubmodule && c.BlockingParent(name) == "" {
			_ = os.MkdirAll(filepath.Join(c.Top, name), 0o777) // If a file is in the way, git says so.
		}
	}
}

// LFSPath returns where a git directory keeps a Git LFS object.
func LFSPath(oid string) string { return path.Join("lfs/objects", oid[:2], oid[2:4], oid) }
