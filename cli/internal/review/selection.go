package review

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
)

// SelectAll selects every change, which undoes Select.
func (r *Review) SelectAll() {
	r.selected = map[int][]string{}
	for _, share := range r.inUse {
		r.selected[share] = nil
	}
}

// Select narrows the review to some paths, if any are given. Each is as the host or the guest would name it, or as it
// is shown. A path is relative to workingDir only if that leads into a share.
func (r *Review) Select(typed []string, workingDir string) error {
	if len(typed) == 0 {
		return nil
	}
	r.selected = map[int][]string{}
	var whole []int
	for _, text := range typed {
		share, rest, err := r.locate(text, workingDir)
		if err != nil {
			return err
		}
		r.selected[share] = append(r.selected[share], rest)
		if rest == "." {
			whole = append(whole, share)
		}
	}
	for _, share := range whole {
		r.selected[share] = nil
	}
	return nil
}

// locate returns the share that a typed path is in, and the path inside it.
func (r *Review) locate(text, workingDir string) (share int, rest string, err error) {
	for _, candidate := range r.readingsOf(text, workingDir) {
		closestRoot := ""
		for _, i := range r.inUse {
			for _, root := range []string{r.Shares[i].Host, r.Shares[i].Guest} {
				if within, inside := config.Within(root, candidate); inside && len(root) > len(closestRoot) {
					share, rest, closestRoot = i, within, root
				}
			}
		}
		if closestRoot != "" {
			return share, rest, nil
		}
	}
	return 0, "", fmt.Errorf("%s is in no share that %s has in review", text, r.Name)
}

// readingsOf returns the absolute paths that a typed one may mean, the likeliest first.
func (r *Review) readingsOf(text, workingDir string) []string {
	if filepath.IsAbs(text) {
		return []string{filepath.Clean(text)}
	}
	readings := []string{filepath.Join(workingDir, text)}
	if len(r.inUse) > 1 {
		readings = append(readings, filepath.Join("/", text))
	}
	// A path in the only share in review mode means the same, whether or not files are held in other shares.
	shares := slices.DeleteFunc(
		slices.Clone(r.inUse),
		func(i int) bool { return len(r.inUse) > 1 && r.Shares[i].Live() },
	)
	if len(shares) == 1 {
		readings = append(readings, filepath.Join(r.Shares[shares[0]].Host, text))
	}
	return readings
}

// isSelected reports whether a path in a share is among the selected ones, or under one.
func (r *Review) isSelected(share int, name string) bool {
	under, shareIsSelected := r.selected[share]
	isAbove := func(top string) bool { return strings.HasPrefix(name+"/", top+"/") }
	return shareIsSelected && (under == nil || slices.ContainsFunc(under, isAbove))
}
