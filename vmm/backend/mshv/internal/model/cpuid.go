package model

type override struct {
	leaf, subleaf    uint32
	specific, always bool
	value, mask      [4]uint32
}

// nativeCPUID is a recent Intel server, with several features that the backend must hide.
func (v *vp) nativeCPUID(leaf, subleaf uint32) [4]uint32 {
	const osxsave = 1 << 18
	id := uint32(v.reg(nameAPICID))
	switch leaf {
	case 0:
		return [4]uint32{0x1f, 0x756e6547, 0x6c65746e, 0x49656e69}
	case 1:
		return [4]uint32{0x806f8, id<<24 | 0x400800, 0xf7fa3223 | uint32(v.reg(nameCR4)&osxsave)<<9, 0x1f8bfbff}
	case 4:
		return map[uint32][4]uint32{0: {0x7c004121, 0x2c0003f, 0x3f}, 1: {0x7c0fc163, 0x380003f, 0x1bfff, 4}}[subleaf]
	case 7:
		return map[uint32][4]uint32{0: {1, 0x209c07ab, 0x4000a8, 0xaf500010}, 1: {0x10}}[subleaf]
	case 0xa:
		return [4]uint32{0x8300805}
	case 0xb, 0x1f:
		return map[uint32][4]uint32{0: {1, 2, 0x100, id}, 1: {6, 64, 0x201, id}}[subleaf]
	case 0xd:
		for _, c := range v.partition.driver.components() {
			if c.number == subleaf {
				return [4]uint32{c.size, c.offset, c.flags}
			}
		}
		return map[uint32][4]uint32{0: {uint32(v.partition.driver.xsaveLayout()) &^ supervisorComponents, 576, 11008}, 1: {0x1f, 576, supervisorComponents}}[subleaf]
	case 0x1d:
		return map[uint32][4]uint32{0: {1}, 1: {0x4002000, 0x80040, 0x10}}[subleaf]
	case 0x40000000:
		return [4]uint32{0x4000000b, 0x7263694d, 0x666f736f, 0x76482074}
	case 0x40000001:
		return [4]uint32{0x31237648}
	case 0x40000003:
		return [4]uint32{uint32(v.partition.features >> 2 & 0x3ff), 0, 0, 0x80100}
	case 0x80000000:
		return [4]uint32{0x80000008}
	case 0x80000001:
		return [4]uint32{2: 0x121, 3: 0x2c100800}
	case 0x80000008:
		return [4]uint32{0x302e}
	}
	return [4]uint32{}
}

func (v *vp) cpuid(leaf, subleaf uint32, overridden bool) [4]uint32 {
	result := v.nativeCPUID(leaf, subleaf)
	if !overridden || v.partition.driver.defects[IgnoresOverrides] {
		return result
	}
	for _, o := range v.overrides {
		if o.leaf == leaf && (!o.specific || o.subleaf == subleaf) && (o.always || result != [4]uint32{}) {
			for i := range result {
				result[i] = result[i]&^o.mask[i] | o.value[i]&o.mask[i]
			}
		}
	}
	return result
}
