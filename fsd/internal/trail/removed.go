package trail

import "quoll/fsd/internal/tree"

// A file that has lost its name is freed when it is last closed. The guest need not wait for that.

const (
	// maxLateSize keeps the space that is freed late too small to miss.
	maxLateSize = 64 << 10

	// lateBatch files take less time to free than a guest takes to make its next request.
	lateBatch = 8
)

// CloseLater takes the descriptor of a file that is about to be removed. A nil Trail closes it at once.
func (t *Trail) CloseLater(fd int, stat *tree.Stat) {
	if t == nil || stat.Size > maxLateSize || stat.Device() != t.device {
		tree.Close(fd)
		return
	}
	t.removed = append(t.removed, fd)
	if len(t.removed) <= lateBatch {
		return
	}
	batch := t.removed[:lateBatch]
	t.removed = []int{fd}
	go func() {
		letReplyPass()
		tree.Close(batch...)
	}()
}
