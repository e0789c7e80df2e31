package devmem

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// InDeviceTree returns the address of the device that is compatible with a name. Only the root's children count,
// since a bus may translate the addresses of its own.
func InDeviceTree(compatible string) (address uint64, found bool) {
	return findNode("/sys/firmware/devicetree/base", compatible)
}

func findNode(root, compatible string) (address uint64, found bool) {
	cells, _ := os.ReadFile(filepath.Join(root, "#address-cells"))
	nodes, _ := filepath.Glob(filepath.Join(root, "*"))
	for _, node := range nodes {
		names, _ := os.ReadFile(filepath.Join(node, "compatible"))
		if !slices.Contains(strings.Split(string(names), "\x00"), compatible) {
			continue
		}
		switch reg, _ := os.ReadFile(filepath.Join(node, "reg")); {
		case string(cells) == "\x00\x00\x00\x01" && len(reg) >= 4:
			return uint64(binary.BigEndian.Uint32(reg)), true
		case string(cells) == "\x00\x00\x00\x02" && len(reg) >= 8:
			return binary.BigEndian.Uint64(reg), true
		}
	}
	return 0, false
}
