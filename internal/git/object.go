package git

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// NoAuthor is the author of the commits that only carry a tree from one command to another.
const NoAuthor = "Quoll <quoll@quoll.invalid> 1 +0000"

var idSyntax = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// IsID reports whether text is an object's whole id.
func IsID(text string) bool { return idSyntax.MatchString(text) }

// AreIDs reports whether every string is an object's whole id.
func AreIDs(texts []string) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !IsID(text) })
}

// ZeroID returns the id that means "none" in the repository that like is from.
func ZeroID(like string) string { return strings.Repeat("0", len(like)) }

// FormatOf names the hash function of the repository that an id is from.
func FormatOf(id string) string {
	if len(id) == 2*sha256.Size {
		return "sha256"
	}
	return "sha1"
}

func hash(format string, data []byte) string {
	if format == "sha256" {
		return fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return fmt.Sprintf("%x", sha1.Sum(data))
}

// EmptyTree returns the id of the tree with no entries, which every repository has.
func EmptyTree(format string) string { return hash(format, []byte("tree 0\x00")) }

// Commit is an unsigned commit. Author and Committer end with the time, as they do in the object.
type Commit struct {
	ID, Tree          string
	Parents           []string
	Author, Committer string
	Message           string
}

// Write stores the commit as a loose object, which saves starting git for it, and returns its id.
func (c Commit) Write(objects string) (string, error) {
	text := "tree " + c.Tree + "\n"
	for _, parent := range c.Parents {
		text += "parent " + parent + "\n"
	}
	text += fmt.Sprintf("author %s\ncommitter %s\n\n%s", c.Author, c.Committer, c.Message)
	object := fmt.Appendf(nil, "commit %d\x00%s", len(text), text)
	id := hash(FormatOf(c.Tree), object)

	var compressed bytes.Buffer
	writer := zlib.NewWriter(&compressed)
	// Writing to a buffer cannot fail.
	_, _ = writer.Write(object)
	_ = writer.Close()
	dir := filepath.Join(objects, id[:2])
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(dir, "tmp_obj_")
	if err != nil {
		return "", err
	}
	_, err = file.Write(compressed.Bytes())
	if err := errors.Join(err, file.Chmod(0o444), file.Close()); err != nil {
		return "", err
	}
	return id, os.Rename(file.Name(), filepath.Join(dir, id[2:]))
}

// WrapTree returns a commit with no message, for passing a tree to a command that takes only commits.
func WrapTree(tree string, parents ...string) Commit {
	return Commit{Tree: tree, Parents: parents, Author: NoAuthor, Committer: NoAuthor}
}

// Object describes an object in a repository. One that is missing has no Type.
type Object struct {
	Type string
	Size int64
}

// Describe returns the object for each name, such as an id. The names must hold no white space.
func (g Git) Describe(names []string) ([]Object, error) {
	if len(names) == 0 {
		return nil, nil
	}
	input := strings.Join(names, "\n") + "\n"
	output, err := g.Pipe(input, "cat-file", "--buffer", "--batch-check=%(objecttype) %(objectsize)")
	if err != nil {
		return nil, err
	}
	var objects []Object
	for line := range strings.Lines(output) {
		var object Object
		if _, err := fmt.Sscan(line, &object.Type, &object.Size); err != nil {
			object = Object{} // The line is "NAME missing".
		}
		objects = append(objects, object)
	}
	if len(objects) != len(names) {
		return nil, fmt.Errorf("git cat-file described %d of %d objects", len(objects), len(names))
	}
	return objects, nil
}

// Existing returns the ids that the repository has.
func (g Git) Existing(ids []string) ([]string, error) {
	objects, err := g.Describe(ids)
	var found []string
	for i, object := range objects {
		if object.Type != "" {
			found = append(found, ids[i])
		}
	}
	return found, err
}

// Revisions returns the input for a command that walks from some objects and stops at others. It skips empty ids.
func Revisions(from, exclude []string) string {
	var text strings.Builder
	for _, id := range from {
		if id != "" {
			text.WriteString(id + "\n")
		}
	}
	for _, id := range exclude {
		if id != "" {
			text.WriteString("^" + id + "\n")
		}
	}
	return text.String()
}
