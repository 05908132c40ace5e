"""Operations on label maps: connected components, measurements, contours and overlays."""
