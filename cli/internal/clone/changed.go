package clone

import (
	"fmt"
	"path"
	"slices"

	"quoll/cli/internal/filechange"
	"quoll/internal/git"
)

// changedFiles lists the files that differ between two states of the guest's working trees.
func (c *Clone) changedFiles(before, after git.States) ([]filechange.File, error) {
	var files []filechange.File
	for _, old := range before {
		state, exists := after.At(old.Path)
		if !exists || state.Work == old.Work {
			continue
		}
		w, err := c.checkpoints.Workspace()
		if err != nil {
			return files, err
		}
		fields, err := w.Fields("diff-tree", "-r", "-z", "--name-status", "--no-renames", old.Work, state.Work)
		if err != nil {
			return files, err
		}
		for pair := range slices.Chunk(fields, 2) {
			status, name := pair[0], pair[len(pair)-1]
			files = append(files, filechange.File{
				Share:  c.Share().Host,
				Path:   path.Join(old.Path, name),
				Change: filechange.Kind(status != "A", status != "D"),
			})
		}
	}
	return files, nil
}

// ChangedFiles lists the files in which the latest checkpoint differs from its base.
func (c *Clone) ChangedFiles() ([]filechange.File, error) {
	return c.changedFiles(c.checkpoints.Latest.Base, c.checkpoints.Latest.States)
}

// journalChanges notes the files in which the latest checkpoint differs from an earlier state.
func (c *Clone) journalChanges(before git.States) {
	if c.journal == nil {
		return
	}
	record := &c.checkpoints.Record
	when := fmt.Sprint("in checkpoint ", record.Last().Number)
	files, err := c.changedFiles(before, c.checkpoints.Latest.States)
	c.journal(c.Name, record.VMID, filechange.Events(c.Share().Host, files, when, err))
}
