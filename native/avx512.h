/* What the two levels for AVX-512 have in common. */
#define LANES 16
#define TILE_VECTORS 4
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define MULADD _mm512_fmadd_ps
#define MAXIMUM _mm512_max_ps
#define ROOT _mm512_sqrt_ps
#define INVERSE_ROOT _mm512_rsqrt14_ps
