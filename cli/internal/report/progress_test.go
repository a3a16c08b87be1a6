package report

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/vbauerster/mpb/v8/decor"
)

func TestABarNamesNoTotalThatItDoesNotKnow(t *testing.T) {
	assert.Equal(t, "627.0 MiB", describeSizes(decor.Statistics{Current: 627 << 20}))
	assert.Equal(t, "1.0 MiB of 4.0 MiB, 25%", describeSizes(decor.Statistics{Current: 1 << 20, Total: 4 << 20}))
}
