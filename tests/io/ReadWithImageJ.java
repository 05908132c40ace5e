import ij.ImagePlus;
import ij.io.Opener;
import ij.measure.Calibration;
import ij.process.ImageProcessor;
import java.io.PrintWriter;

/** Opens each file as ImageJ does, and writes what it shows to FILE.txt. */
public class ReadWithImageJ {
    public static void main(String[] paths) throws Exception {
        for (String path : paths) {
            ImagePlus image = new Opener().openImage(path);
            if (image == null) continue;
            Calibration size = image.getCalibration();
            try (PrintWriter out = new PrintWriter(path + ".txt", "UTF-8")) {
                out.println(size.pixelWidth + " " + size.pixelHeight + " " + size.getUnit());
                for (int plane = 1; plane <= image.getStackSize(); plane++) {
                    ImageProcessor pixels = image.getStack().getProcessor(plane);
                    if (image.getBitDepth() == 24) {
                        for (int shift = 16; shift >= 0; shift -= 8)
                            for (int at = 0; at < pixels.getPixelCount(); at++)
                                out.println(pixels.get(at) >> shift & 255);
                    } else {
                        for (int at = 0; at < pixels.getPixelCount(); at++)
                            out.println(size.getCValue((double) pixels.getf(at)));
                    }
                }
            }
        }
    }
}
