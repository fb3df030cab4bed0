"""Graphs that the optimiser turns into its own operators and storage formats, written as in `fixture_operators`."""

IMAGES = [
    "first = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(picture, stem)",
    "active = Relu(first)",
    "deep = Conv<pads = [1, 1, 1, 1]>(active, filters_3x3)",
    "each = Conv<group = 16, pads = [1, 1, 1, 1]>(deep, depthwise)",
    "pooled = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(each)",
    "raised = ConvTranspose<strides = [2, 1]>(pooled, filters_2x1)",
    "GlobalAveragePool(raised)",
    "Slice(raised, zeros, ones, ones)",
]

ENLARGED = [
    "coarse = Conv(image, filters_wide)",
    "enlarged = Resize(coarse, , fourfold)",
    "fine = Tile(image, fourfold_count)",
    "joined = Concat<axis = 1>(fine, enlarged)",
    "Conv<pads = [1, 1, 1, 1]>(joined, filters_narrow)",
]

INDICES = [
    "row = ArgMax(x)",
    "rows = Tile(row, lengths)",
    "GatherElements<axis = 1>(x, rows)",
    'ScatterElements<axis = 1, reduction = "add">(x, rows, large)',
]

LINES = [
    "widened = Conv(series, filters_1)",
    "filtered = Conv(widened, filters_5)",
    "strided = Conv<strides = [16]>(filtered, filters_back)",
    "Relu(strided)",
    "volume = Conv(cube, filters_3d)",
    "ConvTranspose(volume, filters_3d_back)",
    "ConvTranspose(strided, filters_1d_back)",
]

PRODUCTS = [
    "product = MatMul(wide, matrix)",
    "Gelu(product)",
    "Gemm<transB = 1>(wide, turned_matrix)",
    "com.microsoft.MatMulNBits<K = 32, N = 2, bits = 4, block_size = 16>(wide, nibbles, gains)",
    "codes, scale, zero = DynamicQuantizeLinear(wide)",
    "sums = MatMulInteger(codes, byte_matrix, zero)",
    "floats = Cast<to = 1>(sums)",
    "scales = Mul(scale, half)",
    "Mul(floats, scales)",
    "pixels, pixel_scale, pixel_zero = DynamicQuantizeLinear(image)",
    "pixel_sums = ConvInteger(pixels, byte_filters, pixel_zero)",
    "pixel_floats = Cast<to = 1>(pixel_sums)",
    "pixel_scales = Mul(pixel_scale, half)",
    "Mul(pixel_floats, pixel_scales)",
    "doubled = Add(image, image)",
    "each, each_scale, each_zero = DynamicQuantizeLinear(doubled)",
    "each_sums = ConvInteger<group = 4>(each, byte_depthwise, each_zero)",
    "each_floats = Cast<to = 1>(each_sums)",
    "each_scales = Mul(each_scale, half)",
    "Mul(each_floats, each_scales)",
]

INTEGERS = [
    "codes = QuantizeLinear(image, half)",
    "pixels = QLinearConv(codes, half, byte_zero, byte_filters, half, byte_zero, two_float, byte_zero)",
    "DequantizeLinear(pixels, half)",
    "DequantizeLinear(bytes, half)",
    "MatMulInteger(bytes, byte_columns)",
    "first = Slice(tokens, zeros, ones, ones)",
    """com.microsoft.DynamicQuantizeLSTM<hidden_size = 1>(first, byte_gates, byte_loop, , , , , , gate_scale, gate_zero,
        gate_scale, gate_zero)""",
]

LOWERED = ["MatMul(deep_rows, deep_matrix)", "Conv<pads = [1, 1, 1, 1]>(deep_image, deep_filters)"]

ROWS = [
    "Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(tokens, tokens, tokens)",
    "LSTM<hidden_size = 1>(tokens, lstm, lstm_loop) -> 3",
    "raised = Exp(x)",
    "scaled = Mul(raised, large)",
    "Sub(scaled, x)",
    "mean = ReduceMean(wide, ones)",
    "centred = Sub(wide, mean)",
    "spread = ReduceL1(centred, ones)",
    "Div(centred, spread)",
]

DECODER = [
    "attended, present_key, present_value = Attention(heads, heads, heads, , past_key, past_value)",
    "Identity(attended)",
]
