package work

import (
	"context"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/filechange"
	"quoll/cli/internal/vm"
)

// ChangedFiles lists the files whose changes wait in a VM's clones and in its review.
func ChangedFiles(ctx context.Context, m vm.Manager, name string) ([]filechange.File, error) {
	w, err := Open(m, name, nil)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	var files []filechange.File
	for _, held := range w.clones {
		err := m.WithClone(ctx, held.place, func(c *clone.Clone) error {
			changed, err := c.ChangedFiles()
			files = append(files, changed...)
			return err
		})
		if err != nil {
			return files, err
		}
	}
	if w.review == nil {
		return files, nil
	}
	changes, err := w.review.List(ctx, false)
	for _, change := range changes {
		existed, exists := filechange.IsFile(change.Before), filechange.IsFile(change.After)
		if existed || exists {
			files = append(files, filechange.File{
				Share:  w.review.Shares[change.Share].Host,
				Path:   change.Path,
				Change: filechange.Kind(existed, exists),
			})
		}
	}
	return files, err
}
