package usersetup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/workdir"
	"quoll/internal/readfile"
)

// This file copies directories, and decides which links are followed.

const (
	// These bound all the copies together. The entry of a preset's list that passes one stays out whole.
	maxFiles = 50_000
	maxBytes = 256 << 20

	// maxFile bounds one file, and maxDepth also ends a loop of links.
	maxFile  = 32 << 20
	maxDepth = 32

	// ownLinkDepth is how far under an entry of a preset's list a link is taken for the user's own. Deeper ones may
	// have come with a plugin or a skill.
	ownLinkDepth = 1
)

// neverCopied are repositories' own files, the agents' credentials and history, and the MCP servers of plugins.
var neverCopied = []string{
	".git", ".credentials.json", ".claude.json", "auth.json", "oauth_creds.json", "history.jsonl", ".mcp.json", ".ssh",
}

var (
	errLeadsOut = errors.New("it is a link that leads out of its repository or folder")
	errLoop     = errors.New("it is a link to a folder that holds it")
	errTooMuch  = fmt.Errorf("your set-up would pass %d files or %s", maxFiles, config.Size(maxBytes))
)

// follow returns the real path of a file, and the directory that links under it must stay in. bounds is that of its
// parent, or "" where a link is the user's own and may lead anywhere.
func follow(name, bounds string) (target, next string, _ error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(name))
	if err != nil {
		return "", "", err
	}
	if bounds == "" {
		bounds = repositoryOf(parent)
	}
	name = filepath.Join(parent, filepath.Base(name))
	if text, err := os.Readlink(name); err == nil && bounds == "" {
		if !filepath.IsAbs(text) {
			text = filepath.Join(parent, text)
		}
		bounds = boundsAt(text)
	}
	target, err = filepath.EvalSymlinks(name)
	if err != nil {
		return "", "", err
	}
	if _, holdsItself := config.Within(target, parent); holdsItself {
		return "", "", errLoop
	}
	_, isInside := config.Within(bounds, target)
	//guard:links-stay-in-their-repository false && ($)
	if bounds != "" && !isInside || slices.Contains(neverCopied, filepath.Base(target)) {
		return "", "", errLeadsOut
	}
	return target, bounds, nil
}

// boundsAt returns the repository that a link of the user's leads into. With none, it is only what the link leads to.
func boundsAt(first string) string {
	parent, err := filepath.EvalSymlinks(filepath.Dir(first))
	if repository := repositoryOf(parent); err == nil && repository != "" {
		return repository
	}
	target, _ := filepath.EvalSymlinks(first) // Then the link itself cannot be followed.
	return target
}

// repositoryOf returns the top of the git repository that holds a directory, or "". One that holds the whole home
// directory does not count.
func repositoryOf(dir string) string {
	for ; dir != filepath.Dir(dir) && !workdir.HoldsHome(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
	}
	return ""
}

// addTree adds an entry of the preset's list.
func (g *gatherer) addTree(name string) {
	host, guest := g.place(name)
	before, visited := g.SetUp, g.visited
	if err := g.add(host, guest, "", 0); err != nil {
		g.SetUp, g.visited = before, visited
		g.leaveOut(host, "since "+err.Error())
	} else if len(g.files) > len(before.files) {
		g.Brought = append(g.Brought, name)
	}
}

// add fails only with errTooMuch.
func (g *gatherer) add(host, guest, bounds string, depth int) error {
	g.visited++
	if g.visited > maxFiles || g.size > maxBytes {
		return errTooMuch
	}
	if slices.Contains(neverCopied, path.Base(guest)) || depth > maxDepth {
		return nil
	}
	target, bounds, err := follow(host, bounds)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(target)
	}
	if err == nil && info.IsDir() {
		if bounds == "" && depth >= ownLinkDepth {
			bounds = target
		}
		return g.addDir(host, guest, bounds, depth)
	}
	if err == nil && info.Mode().IsRegular() {
		err = g.addFile(host, target, file{name: guest, isExecutable: info.Mode()&0o100 != 0})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		g.leaveOut(host, "since "+err.Error())
	}
	return nil
}

func (g *gatherer) addDir(host, guest, bounds string, depth int) error {
	entries, err := os.ReadDir(host)
	if err != nil {
		g.leaveOut(host, "since "+err.Error())
	}
	for _, entry := range entries {
		err := g.add(filepath.Join(host, entry.Name()), path.Join(guest, entry.Name()), bounds, depth+1)
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *gatherer) addFile(host, target string, f file) (err error) {
	if clone.MayHoldKey(f.name) || clone.MayHoldKey(target[1:]) {
		g.leaveOut(host, "whose name says that it may hold a key")
		return nil
	}
	if f.contents, err = readfile.Regular(target, maxFile); err != nil {
		return err
	}
	if g.keys.isIn(string(f.contents)) {
		g.leaveOut(host, reasonKey)
		return nil
	}
	g.files = append(g.files, f)
	g.size += len(f.contents)
	return nil
}
