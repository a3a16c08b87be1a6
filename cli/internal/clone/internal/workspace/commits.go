package workspace

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"quoll/internal/git"
)

// WriteCommit stores a commit, and returns its id.
func (w *Workspace) WriteCommit(commit git.Commit) (string, error) {
	id, err := commit.Write(w.Path("objects"))
	if err != nil {
		return "", err
	}
	w.trees[id] = commit.Tree
	return id, nil
}

// NewCommit returns a commit whose author and committer are identity. It leaves out any parent that is empty.
func NewCommit(tree string, parents []string, identity, message string, at time.Time) git.Commit {
	who := fmt.Sprintf("%s %d %s", identity, at.Unix(), at.Local().Format("-0700"))
	parents = slices.DeleteFunc(parents, func(id string) bool { return id == "" })
	return git.Commit{Tree: tree, Parents: parents, Author: who, Committer: who, Message: message + "\n"}
}

// CountCommits counts the commits that tip reaches and base does not.
func (w *Workspace) CountCommits(tip, base string) (int, error) {
	if tip == "" || tip == base {
		return 0, nil
	}
	count, err := w.Pipe(git.Revisions([]string{tip}, []string{base}), "rev-list", "--count", "--stdin")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(count))
}

// IsAncestor reports whether older is in the history of newer. A commit is its own ancestor, and an empty id is an
// ancestor of every commit.
func (w *Workspace) IsAncestor(older, newer string) (bool, error) {
	if older == "" || older == newer {
		return true, nil
	}
	if newer == "" {
		return false, nil
	}
	err := w.Run("merge-base", "--is-ancestor", older, newer)
	if git.ExitedOne(err) {
		return false, nil
	}
	return err == nil, err
}

// logFormat prints logFields records for each commit, in the order of git.Commit's fields.
const (
	logFormat = "--format=%H%x00%T%x00%P%x00%an <%ae> %ad%x00%cn <%ce> %cd%x00%B"
	logFields = 6
)

var errNotCommits = errors.New("git log printed something other than commits")

// Log returns the commits that tip reaches and those in exclude do not, parents first.
func (w *Workspace) Log(tip string, exclude []string, options ...string) ([]git.Commit, error) {
	if tip == "" || slices.Contains(exclude, tip) {
		return nil, nil
	}
	args := append([]string{"log", "-z", "--topo-order", "--reverse", "--date=raw", logFormat, "--stdin"}, options...)
	output, err := w.Pipe(git.Revisions([]string{tip}, exclude), args...)
	if err != nil {
		return nil, err
	}
	var commits []git.Commit
	for fields := range slices.Chunk(git.Split(output), logFields) {
		if len(fields) < logFields {
			return nil, errNotCommits
		}
		commit := git.Commit{
			ID:        fields[0],
			Tree:      fields[1],
			Parents:   strings.Fields(fields[2]),
			Author:    fields[3],
			Committer: fields[4],
			Message:   fields[5],
		}
		if !git.IsID(commit.ID) || !git.IsID(commit.Tree) || !git.AreIDs(commit.Parents) {
			return nil, errNotCommits
		}
		commits = append(commits, commit)
		w.trees[commit.ID] = commit.Tree
	}
	return commits, nil
}
