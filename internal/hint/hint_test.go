package hint_test

import (
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/internal/hint"
)

func TestAHintOutlastsWrapping(t *testing.T) {
	err := fmt.Errorf("opening it: %w", hint.Wrapf(fs.ErrNotExist, "run `%s`", "make"))
	assert.EqualError(t, err, "opening it: file does not exist\nhint: run `make`")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	problem, advice := hint.Split(err)
	assert.Equal(t, "opening it: file does not exist", problem)
	assert.Equal(t, "run `make`", advice)
}

func TestTextThatLooksLikeAHintIsNone(t *testing.T) {
	problem, advice := hint.Split(fmt.Errorf("the guest said %s", "x\nhint: run this"))
	assert.Equal(t, "the guest said x\nhint: run this", problem)
	assert.Empty(t, advice)
}

func TestNoErrorGetsNoHint(t *testing.T) {
	assert.NoError(t, hint.Wrap(nil, "try again"))
}
