package decompress

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/ulikunitz/xz"
)

func TestXZMayHaveTheDictionaryThatLinuxUses(t *testing.T) {
	var packed bytes.Buffer
	writer, err := xz.NewWriter(&packed)
	require.NoError(t, err)
	_, err = writer.Write([]byte("kernel"))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	// The block's header follows the stream's. Editing it spares the writer a gigabyte.
	const dictionary128MiB = 30
	header := packed.Bytes()[12:24]
	header[4] = dictionary128MiB
	binary.LittleEndian.PutUint32(header[8:], crc32.ChecksumIEEE(header[:8]))

	plain, err := Bytes(packed.Bytes(), 100)
	require.NoError(t, err)
	require.Equal(t, "kernel", string(plain))
}
